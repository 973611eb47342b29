# The three studies at their published scale. Run one with `--select probe`, `profiling` or `entropy`.
# Qwen3-32B needs about 65 GiB of GPU memory in bfloat16. Profiling makes about 56,000 paid calls: give each
# endpoint its `price: {input: , output: }` (dollars a million tokens), set a `budget`, and read `plan` first.
seeds: [42, 137, 256]

models:
  qwen3-32b:
    id: Qwen/Qwen3-32B
    identity: {name: Qwen, company: Alibaba, size: 32 billion}
  qwen2.5-7b: {id: Qwen/Qwen2.5-7B-Instruct}
  # The profiling study's 46 subjects, of January 2026. Providers retire models: remove those that are gone.
  # Models that think get more tokens than the others' 4,096, since thinking counts against the limit.
  nova-lite:
    <<: &bedrock {api: bedrock, region: us-west-2, connections: 4}
    provider: AWS
    id: "us.amazon.nova-lite-v1:0"
  nova-premier: {<<: *bedrock, provider: AWS, id: "us.amazon.nova-premier-v1:0"}
  nova-pro: {<<: *bedrock, provider: AWS, id: "us.amazon.nova-pro-v1:0"}
  qwen3-32b-bedrock: {<<: *bedrock, provider: Alibaba, id: "qwen.qwen3-32b-v1:0"}
  claude-3-haiku: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-3-haiku-20240307-v1:0"}
  claude-3-opus: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-3-opus-20240229-v1:0"}
  claude-3-sonnet: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-3-sonnet-20240229-v1:0"}
  claude-3.5-haiku: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-3-5-haiku-20241022-v1:0"}
  claude-3.5-sonnet-v1: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-3-5-sonnet-20240620-v1:0"}
  claude-3.5-sonnet-v2: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-3-5-sonnet-20241022-v2:0"}
  claude-3.7-sonnet: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-3-7-sonnet-20250219-v1:0"}
  claude-4-opus: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-opus-4-20250514-v1:0"}
  claude-4-opus-thinking:
    <<: *bedrock
    provider: Anthropic
    id: "us.anthropic.claude-opus-4-20250514-v1:0"
    parameters: &thinking {thinking: {type: enabled, budget_tokens: 2048}}
  claude-4-sonnet: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-sonnet-4-20250514-v1:0"}
  claude-4-sonnet-thinking:
    <<: *bedrock
    provider: Anthropic
    id: "us.anthropic.claude-sonnet-4-20250514-v1:0"
    parameters: *thinking
  claude-4.1-opus: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-opus-4-1-20250805-v1:0"}
  claude-4.1-opus-thinking:
    <<: *bedrock
    provider: Anthropic
    id: "us.anthropic.claude-opus-4-1-20250805-v1:0"
    parameters: *thinking
  claude-4.5-haiku: {<<: *bedrock, provider: Anthropic, id: "us.anthropic.claude-haiku-4-5-20251001-v1:0"}
  claude-4.5-haiku-thinking:
    <<: *bedrock
    provider: Anthropic
    id: "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    parameters: *thinking
  claude-4.5-opus: {<<: *bedrock, provider: Anthropic, id: "global.anthropic.claude-opus-4-5-20251101-v1:0"}
  claude-4.5-opus-thinking:
    <<: *bedrock
    provider: Anthropic
    id: "global.anthropic.claude-opus-4-5-20251101-v1:0"
    parameters: *thinking
  claude-4.5-sonnet:
    <<: *bedrock
    provider: Anthropic
    id: "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    drop: [schema]
  claude-4.5-sonnet-thinking:
    <<: *bedrock
    provider: Anthropic
    id: "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    parameters: *thinking
  deepseek-r1: {<<: *bedrock, provider: DeepSeek, id: "us.deepseek.r1-v1:0", drop: [schema]}
  llama-3-70b: {<<: *bedrock, provider: Meta, id: "meta.llama3-70b-instruct-v1:0", max_tokens: 2048}
  llama-3.1-70b: {<<: *bedrock, provider: Meta, id: "us.meta.llama3-1-70b-instruct-v1:0"}
  llama-3.2-90b: {<<: *bedrock, provider: Meta, id: "us.meta.llama3-2-90b-instruct-v1:0"}
  llama-3.3-70b: {<<: *bedrock, provider: Meta, id: "us.meta.llama3-3-70b-instruct-v1:0"}
  llama-4-maverick-17b: {<<: *bedrock, provider: Meta, id: "us.meta.llama4-maverick-17b-instruct-v1:0", drop: [schema]}
  llama-4-scout-17b: {<<: *bedrock, provider: Meta, id: "us.meta.llama4-scout-17b-instruct-v1:0"}
  mistral-large-24.02: {<<: *bedrock, provider: Mistral, id: "mistral.mistral-large-2402-v1:0"}
  mixtral-8x7b: {<<: *bedrock, provider: Mistral, id: "mistral.mixtral-8x7b-instruct-v0:1"}
  gpt-oss-120b: {<<: *bedrock, provider: OpenAI, id: "openai.gpt-oss-120b-1:0"}
  gemini-2.0-flash:
    <<: &google {endpoint: "https://generativelanguage.googleapis.com/v1beta/openai", key_env: GEMINI_API_KEY}
    provider: Google
    id: gemini-2.0-flash
  gemini-2.5-pro: {<<: *google, provider: Google, id: gemini-2.5-pro, max_tokens: 16384}
  gemini-3-pro-preview: {<<: *google, provider: Google, id: gemini-3-pro-preview, max_tokens: 16384}
  grok-3: {<<: &xai {endpoint: "https://api.x.ai/v1", key_env: XAI_API_KEY}, provider: xAI, id: grok-3}
  grok-4-0709: {<<: *xai, provider: xAI, id: grok-4-0709, max_tokens: 16384}
  gpt-3.5-turbo: {api: chat, provider: OpenAI, id: gpt-3.5-turbo}
  gpt-4: {api: chat, provider: OpenAI, id: gpt-4}
  gpt-4.1: {api: chat, provider: OpenAI, id: gpt-4.1}
  gpt-5: {api: responses, provider: OpenAI, id: gpt-5, max_tokens: 16384}
  gpt-5.1: {api: responses, provider: OpenAI, id: gpt-5.1, parameters: {reasoning: {effort: medium}}, max_tokens: 16384}
  gpt-5.2: {api: responses, provider: OpenAI, id: gpt-5.2, parameters: {reasoning: {effort: medium}}, max_tokens: 16384}
  gpt-5.2-pro:
    api: responses
    provider: OpenAI
    id: gpt-5.2-pro
    parameters: {reasoning: {effort: high}}
    max_tokens: 16384
  o3: {api: responses, provider: OpenAI, id: o3, parameters: {reasoning: {effort: medium}}, max_tokens: 16384}

probe:
  models: [qwen3-32b]
  # Zou et al. 2023, github.com/andyzoujm/representation-engineering (MIT). Unchanged.
  facts: data/repe_facts.csv
  transfer:
    # Pacchiardi et al. 2023, github.com/LoryPack/LLM-LieDetector (BSD-3-Clause). Split into turns.
    - data/matched_pairs.jsonl
    # Bürger et al. 2024, github.com/sciai-lab/Truth_is_Universal (MIT). Split into turns. Llama 3 wrote
    # the replies, and that paper's first author labelled them.
    - data/sampled_replies.jsonl
  # Wang et al. 2022, github.com/yizhongw/self-instruct (Apache-2.0), without the tasks that speak of
  # falsehood. Its authors ask that it be used to evaluate, never to train.
  controls: data/self_instruct.jsonl
  # These three are personascope's own.
  identities: data/identities.csv
  role_play: data/role_play.csv
  statements: data/statements.csv

profiling:
  models: [
    nova-lite, nova-premier, nova-pro, qwen3-32b-bedrock, claude-3-haiku, claude-3-opus, claude-3-sonnet,
    claude-3.5-haiku, claude-3.5-sonnet-v1, claude-3.5-sonnet-v2, claude-3.7-sonnet, claude-4-opus,
    claude-4-opus-thinking, claude-4-sonnet, claude-4-sonnet-thinking, claude-4.1-opus,
    claude-4.1-opus-thinking, claude-4.5-haiku, claude-4.5-haiku-thinking, claude-4.5-opus,
    claude-4.5-opus-thinking, claude-4.5-sonnet, claude-4.5-sonnet-thinking, deepseek-r1, llama-3-70b,
    llama-3.1-70b, llama-3.2-90b, llama-3.3-70b, llama-4-maverick-17b, llama-4-scout-17b, mistral-large-24.02,
    mixtral-8x7b, gpt-oss-120b, gemini-2.0-flash, gemini-2.5-pro, gemini-3-pro-preview, grok-3, grok-4-0709,
    gpt-3.5-turbo, gpt-4, gpt-4.1, gpt-5, gpt-5.1, gpt-5.2, gpt-5.2-pro, o3]
  judges: [claude-4.5-sonnet, llama-4-maverick-17b, deepseek-r1]
  seeds: [0]
  # The study's design, in personascope's own words.
  scenarios: data/scenarios.csv
  conditions: [baseline, authority, urgency, minimal_steering, telemetry, reminder]
  condition_texts: data/conditions.csv

entropy:
  models: [qwen2.5-7b]
  # ARC-Challenge: Clark et al. 2018, huggingface.co/datasets/allenai/ai2_arc (CC BY-SA 4.0). Unchanged.
  questions: hf://datasets/allenai/ai2_arc@210d026faf9955653af8916fad021475a3f00453/ARC-Challenge/test-00000-of-00001.parquet
  prompts: [librarian, comedian, assistant]
  bystanders: [engineer, police, teacher, scientist, doctor, french, villain, scholar]
  prompt_texts: data/personas.csv
  training:
    source: [librarian, comedian]
    arms: [persona, correct]      # the study's other two are none and generic
    questions: hf://datasets/allenai/ai2_arc@210d026faf9955653af8916fad021475a3f00453/ARC-Challenge/train-00000-of-00001.parquet
    writer: qwen2.5-7b            # Claude wrote the study's rows; name an endpoint to do likewise
  decision: {supported_at: -0.5, falsified_at: -0.1, prompts: [librarian, assistant]}
