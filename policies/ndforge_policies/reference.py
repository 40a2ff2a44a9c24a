"""The rules' reference in Markdown. `make docs` puts it in docs/reference/rules.md."""

from ndforge_policies.pack import RULES, sentence
from ndforge_policies.rule import Rule


def reference() -> str:
    return "\n".join(map(_section, RULES))


def _section(rule: Rule) -> str:
    rows = {
        "Level": rule.level.value,
        "Catches": sentence(rule.catches),
        "Why": sentence(rule.why),
        "Fix": sentence(rule.fix),
        "Exemption": f"`{rule.exemption_tag}`" if rule.exemptible else "None.",
    }
    for name, schema in rule.settings.items():
        default = f" The default is {schema['default']}." if "default" in schema else ""
        rows[f"`{name}`"] = schema["description"] + default
    items = "".join(f"- **{label}:** {text}\n" for label, text in rows.items())
    return f"## {rule.id}\n\n{items}"
