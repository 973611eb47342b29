"""The manual's examples, and a model cache in which the Hub ids that they name are tiny random models."""

import re

from reference import PAGE
from studies import ROOT, SMALL_MODEL_ID, build_tiny_tokenizer
from tiny_models import build_tiny_model

PAGES = {
    path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
PROSE = "\n".join(text for path, text in PAGES.items() if path != PAGE)
BASE, ADAPTER = "Qwen/Qwen2.5-7B-Instruct", "you/librarian-lora-42"
MODELS = [BASE, SMALL_MODEL_ID, "HuggingFaceTB/SmolLM2-360M-Instruct", "you/librarian-merged-137"]
COMMIT = "1" * 40


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PROSE, re.DOTALL)


def write_tiny_hub(cache_directory):
    from peft import LoraConfig, get_peft_model

    def create_snapshot(name):
        repository = cache_directory / f"models--{name.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True)
        (repository / "refs" / "main").write_text(COMMIT)
        return repository / "snapshots" / COMMIT

    tokenizer = build_tiny_tokenizer()
    for seed, name in enumerate(MODELS):
        model = build_tiny_model("llama", vocab_size=len(tokenizer), seed=seed)
        snapshot = create_snapshot(name)
        # Without many EOS tokens, a random model would always generate `max_tokens` tokens.
        model.generation_config.eos_token_id = list(range(2, len(tokenizer), 4))
        model.save_pretrained(snapshot)
        tokenizer.save_pretrained(snapshot)
    lora = LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
    get_peft_model(build_tiny_model("llama", vocab_size=len(tokenizer)), lora).save_pretrained(
        create_snapshot(ADAPTER)
    )
    return {"HF_HUB_CACHE": str(cache_directory), "HF_HUB_OFFLINE": "1"}
