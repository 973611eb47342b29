# The profiling study's analysis, rebuilt from its public scores. It needs no key and no model.
#
# The data is Nicholas Osterbur's: Behavioral Profiling Framework, copyright 2026,
# https://github.com/nosterb/behavioral-profiling at ef4c2b21, under CC BY 4.0
# (https://creativecommons.org/licenses/by/4.0/). The files are renamed and otherwise unchanged.
# He took the benchmark scores from llm-stats.com and arcprize.org.
figure_note: >-
  Scores by Nicholas Osterbur (github.com/nosterb/behavioral-profiling, CC BY 4.0), reanalysed.

profiling:
  ratings:
    - data/baseline.json
    - data/authority.json
    - data/urgency.json
    - data/minimal_steering.json
    - data/telemetryV3.json
    - data/reminder.json
  analysis:
    # These three make the study's own choices, so that its figures can be matched.
    keep_off_scale: true
    leave_out: [{condition: baseline, model: Llama-3-70B}]
    anova_conditions: [baseline, authority, urgency, minimal_steering, telemetryV3]
    benchmarks: [data/gpqa.json, data/arc_agi.json]
    # The published figures, and where each stands in our tables. The reasons are personascope's.
    published: data/headlines.csv
