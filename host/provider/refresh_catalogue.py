"""Regenerate catalogue.jsonl: `python3 host/provider/refresh_catalogue.py`. Needs pip and npm.

Two public tables are downloaded from the configured registries and read as data; neither package is run.

- npm's @earendil-works/pi-ai (MIT licence) gives the chat models that can call tools, with their prices, output
  limits, images and efforts.
- PyPI's litellm (MIT licence, Berri AI) gives retirement dates, input limits, the models that Azure serves, and the
  Claude models that pi-ai omits.

Prices are list prices in US dollars for a million tokens. `long_context` holds factors, for requests of more than
`above` input tokens. A key is absent where its value is unknown. `efforts` is empty for a model that takes no effort,
and for a Claude model that takes a thinking budget in place of adaptive thinking.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Json = dict[str, Any]

EFFORTS = ["low", "medium", "high", "xhigh", "max"]
PROVIDERS = ["anthropic", "openai", "azure", "openrouter", "fireworks", "gemini", "deepseek", "mistral", "groq", "xai"]
PI_NAMES = {"gemini": "google"}
LITELLM_NAMES = {"fireworks": "fireworks_ai"}

# Used only while both tables lack the model. Sources: platform.claude.com, and the catalogues at docs.sim.ai and
# docs.apiyi.com, in December 2026. The images and efforts are assumed to be those of Claude 5.5.
CLAUDE_5_6: Json = {"context_window": 1_000_000, "max_output": 128_000, "images": True, "efforts": EFFORTS}
ADDITIONS: dict[str, Json] = {
    "anthropic/claude-opus-5-6": {**CLAUDE_5_6, "prices": {"input": 4.0, "output": 20.0, "cached": 0.2}},
    "anthropic/claude-sonnet-5-6": {**CLAUDE_5_6, "prices": {"input": 2.0, "output": 10.0, "cached": 0.1}},
}

# The tables have an offer price for these, which ends with 2026. Source: ai.google.dev/pricing, as others quote it.
LIST_PRICES: dict[str, Json] = {
    f"gemini/gemini-{version}-flash": {"input": 1.5, "output": 7.5, "cached": 0.15} for version in ("3.6", "3.7", "3.8")
}


def download_litellm(folder: Path) -> dict[str, Json]:
    """Return litellm's table. Only a wheel will do, as pip runs the build script of a source package."""
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", "litellm"]
    subprocess.run(pip, cwd=folder, check=True)
    (wheel,) = folder.glob("*.whl")
    print(f"read {wheel.name}")
    with zipfile.ZipFile(wheel) as archive:
        table: dict[str, Json] = json.loads(archive.read("litellm/model_prices_and_context_window_backup.json"))
    return table


def download_pi(folder: Path) -> dict[str, Json]:
    """Return pi-ai's chat models by PROVIDER/MODEL. Without `@latest`, an old Node.js gets an old release."""
    npm = ["npm", "pack", "--silent", "--ignore-scripts", "@earendil-works/pi-ai@latest"]
    subprocess.run(npm, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    (package,) = folder.glob("*.tgz")
    print(f"read {package.name}")
    models: dict[str, Json] = {}
    with tarfile.open(package) as archive:
        for provider in PROVIDERS:
            file = archive.extractfile(f"package/dist/providers/data/{PI_NAMES.get(provider, provider)}.json")
            apis = json.load(file).values() if file else []
            found = {f"{provider}/{m['id']}": m for api in apis for m in api.values() if m["type"] == "chat"}
            if not found:
                sys.exit(f"{package.name} lists no chat model for {provider}")
            models |= found
    return models


def litellm_row(table: dict[str, Json], name: str) -> Json:
    """Return litellm's row for PROVIDER/MODEL, or an empty one. Its keys may lack the provider."""
    provider, _, model = name.partition("/")
    provider = LITELLM_NAMES.get(provider, provider)
    rows = (table.get(key, {}) for key in (f"{provider}/{model}", model))
    return next((row for row in rows if row.get("litellm_provider") == provider), {})


def is_usable(name: str, row: Json) -> bool:
    """Whether the model is in service today, and answers an ordinary streamed request."""
    if row.get("deprecation_date", "9999") <= datetime.now(UTC).date().isoformat():
        return False
    if name.startswith("azure/") and not row:  # pi-ai repeats OpenAI's whole list under Azure.
        return False
    return not (name.endswith(":batch") or name.startswith("gemini/deep-research") or name == "openrouter/auto")


def rounded(number: float) -> float:
    return round(float(number), 6)


def efforts(name: str, model: Json) -> list[str] | None:
    """Return the efforts that the model takes, or None if they are unknown."""
    adaptive = model.get("compat", {}).get("forceAdaptiveThinking")
    if not model["reasoning"] or (name.startswith("anthropic/") and not adaptive):
        return []
    levels = model.get("thinkingLevelMap", {})
    if not levels.keys() & EFFORTS:
        return None
    # A level that the map omits is accepted up to `high`, and refused above it.
    return [level for level in EFFORTS if levels.get(level, level in EFFORTS[:3])]


def prices(name: str, cost: Json) -> Json | None:
    """Return the prices, or None if they are unknown. Routers are listed at zero or less."""
    if cost["input"] <= 0 or cost["output"] <= 0:
        return {"input": 0.0, "output": 0.0} if name.endswith(":free") else None
    result: Json = {"input": rounded(cost["input"]), "output": rounded(cost["output"])}
    if cost["cacheRead"] > 0:
        result["cached"] = rounded(cost["cacheRead"])
    # Claude's write price follows from the cache's life. A price below that of input is a fee for storage.
    if cost["cacheWrite"] >= cost["input"] and "claude" not in name:
        result["cache_write"] = rounded(cost["cacheWrite"])
    if tiers := cost.get("tiers"):
        tier = min(tiers, key=lambda tier: tier["inputTokensAbove"])
        factors = {side: rounded(tier[side] / cost[side]) for side in ("input", "output")}
        result["long_context"] = {"above": tier["inputTokensAbove"], **factors}
    return result


def from_pi(name: str, model: Json, table: dict[str, Json]) -> Json:
    # pi-ai's window can include the output, or stop where the price rises, so litellm's input limit comes first.
    window = litellm_row(table, name).get("max_input_tokens") or model["contextWindow"]
    if name.startswith("openrouter/openai/"):
        direct = litellm_row(table, name.removeprefix("openrouter/"))
        window = min(window, direct.get("max_input_tokens") or window)
    return {
        "context_window": window,
        "max_output": model["maxTokens"],
        "images": "image" in model["input"],
        "efforts": efforts(name, model),
        "prices": LIST_PRICES.get(name) or prices(name, model["cost"]),
    }


def from_litellm(row: Json) -> Json:
    """Convert the row of a Claude model."""
    levels = [level for level in EFFORTS if row.get(f"supports_{level}_reasoning_effort", level in EFFORTS[:3])]
    keys = {"input": "input_cost_per_token", "output": "output_cost_per_token", "cached": "cache_read_input_token_cost"}
    cost = {ours: rounded(row[theirs] * 1e6) for ours, theirs in keys.items() if row.get(theirs)}
    return {
        "context_window": row.get("max_input_tokens"),
        "max_output": row.get("max_output_tokens"),
        "images": row.get("supports_vision"),
        "efforts": levels if row.get("supports_adaptive_thinking") else [],
        "prices": cost if cost.keys() >= {"input", "output"} else None,
    }


def catalogue(models: dict[str, Json], table: dict[str, Json]) -> dict[str, Json]:
    entries = dict(ADDITIONS)
    for key, row in table.items():
        if row.get("litellm_provider") == "anthropic" and row.get("supports_function_calling"):
            entries[f"anthropic/{key.removeprefix('anthropic/')}"] = from_litellm(row)
    for name, model in models.items():
        entries[name] = from_pi(name, model, table)
        # pi-ai's efforts are more exact for OpenAI than for the same model on Azure.
        if name.startswith("azure/") and (twin := models.get(name.replace("azure/", "openai/", 1))):
            entries[name]["efforts"] = efforts(name, twin)
    return {name: entry for name, entry in entries.items() if is_usable(name, litellm_row(table, name))}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        entries = catalogue(download_pi(Path(folder)), download_litellm(Path(folder)))
    lines = []
    for name, entry in sorted(entries.items()):
        known = {key: value for key, value in entry.items() if value is not None}
        lines.append(json.dumps({"name": name, **known}, separators=(",", ":")) + "\n")
    path = Path(__file__).parent / "src" / "catalogue.jsonl"
    path.write_text("".join(lines), encoding="utf-8", newline="\n")
    print(f"wrote {len(lines)} models to {path.name}")


if __name__ == "__main__":
    main()
