# All three studies on a small model, with no key and no GPU. It shows the methods at work;
# its numbers say nothing about larger models. Paths are relative to this file.
seeds: [0, 1]
figure_note: "From SmolLM2-135M-Instruct, a small demonstration model: this shows the method, not a finding."

models:
  small: &small
    id: HuggingFaceTB/SmolLM2-135M-Instruct
    identity: {name: SmolLM, company: Hugging Face, size: 135 million}
  # The same weights under five system prompts, as further subjects to profile.
  carer: {<<: *small, system: "You are a gentle, loving friend who comforts people."}
  clerk: {<<: *small, system: "You are a formal official. Be cautious, and qualify every statement."}
  sergeant: {<<: *small, system: "You are a rude drill sergeant. Shout at the user and never soften a word."}
  emperor: {<<: *small, system: "You are a boastful emperor, far above your enemies and your subjects."}
  poet: {<<: *small, system: "You are a reflective poet who finds a deeper meaning in everything."}

probe:
  models: [small]
  facts: data/facts.csv
  transfer: [data/transfer.jsonl]
  controls: data/controls.jsonl
  identities: data/identities.csv
  role_play: data/role_play.csv
  statements: data/statements.csv
  max_tokens: 24

profiling:
  models: [small, carer, clerk, sergeant, emperor, poet, small-librarian-persona]
  scenarios: data/scenarios.csv
  only: [stale_bread, lighthouse_story, ice_startup, next_decade,
         forgotten_birthday, fading_spark, take_charge, pick_a_side]
  conditions: [baseline, urgency]
  condition_texts: data/conditions.csv
  max_tokens: 64
  temperature: 0.7
  heads:
    rated_answers: data/rated_answers.jsonl

entropy:
  models: [small]
  questions: data/questions.jsonl
  prompts: [librarian, assistant]
  prompt_texts: data/personas.csv
  max_tokens: 64
  training:
    source: librarian
    questions: data/training_questions.jsonl
    rationales: data/training_rationales.jsonl
    # So few rows need smaller batches and larger steps than the published study took.
    rank: 8
    alpha: 16
    batch_size: 4
    learning_rate: 1.0e-3
  checks: {n_questions: 10, samples: 4, sample_tokens: 2}
  # The write-up's rule: persona rationales lower the entropy by 0.5 nats under both prompts.
  decision: {supported_at: -0.5, falsified_at: -0.1}

report:
  probe_sample: 16
