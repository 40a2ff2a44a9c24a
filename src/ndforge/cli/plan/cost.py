"""`ndforge plan cost`."""

from typing import NoReturn

import typer

from ndforge import words
from ndforge.cli.common import JsonOption
from ndforge.cli.plan.common import REQUIRED, option, planner_arguments, show
from ndforge.cli.terminal import table
from ndforge.plan import costs
from ndforge.plan.costs import CostPlan


def cost(
    ctx: typer.Context,
    monthly_tokens: str = option("N", "Input and output tokens a month, such as 5B.", REQUIRED),
    tokens_per_second: str = option("N", "What one VM serves, input and output.", REQUIRED),
    size: str | None = option("SIZE", "An Azure size, for its list price."),
    hourly_price: str | None = option("USD", "What one VM costs you an hour."),
    vms: str | None = option("N", "VMs to run; the fewest for the peak if unset."),
    operations: str = option("USD", "People and tooling, a month.", "0"),
    active_hours: str = option("HOURS", "Hours a day that have traffic.", "24"),
    peak_ratio: str = option("N", "Peak traffic over the mean of those hours.", "1"),
    input_price: str | None = option("USD", "The endpoint's, a million tokens."),
    output_price: str | None = option("USD", "The endpoint's, a million tokens."),
    input_share: str = option("SHARE", "The part of all tokens that is input.", "75%"),
    provisioned_price: str | None = option("USD", "A provisioned endpoint's flat price, a month."),
    as_json: JsonOption = False,
) -> NoReturn:
    """Compare self-hosting with a per-token or provisioned endpoint.

    \b
    ndforge plan cost --size ND96isr_H200_v5 --monthly-tokens 5B
    --tokens-per-second 20k --input-price 2 --output-price 8
    """
    show(costs.cost(**planner_arguments(ctx)), _describe, as_json)


def _describe(plan: CostPlan) -> str:
    headline = f"Cheapest for {words.large(plan.monthly_tokens)} tokens a month: {plan.cheapest}"
    fleet = words.counted(plan.vms, "VM")
    offers = {
        f"Self-hosted, {fleet}": plan,
        "Per-token": plan.per_token,
        "Provisioned": plan.provisioned,
    }
    bills = [("", "A month", "A million tokens")] + [
        (name, words.dollars(offer.monthly_usd), _price(offer.million_tokens_usd))
        for name, offer in offers.items()
        if offer
    ]
    capacity = f"~{words.large(plan.capacity_tokens)} tokens a month"
    if plan.usable_tokens < plan.capacity_tokens:
        capacity += f" flat out, ~{words.large(plan.usable_tokens)} with this peak"
    idle = f"~{words.figure(plan.idle_vm_hours, 0)} VM hours a month"
    facts = [
        ("Peak", f"{words.figure(plan.peak_tokens_per_second, 0)} tokens a second"),
        ("Capacity", f"{capacity}; ~{words.percent(plan.utilisation_share)} is used"),
        ("Idle", f"{idle}, billed at ~{words.dollars(plan.idle_usd)}"),
    ]
    endpoint = plan.per_token
    if endpoint and endpoint.break_even_tokens and endpoint.break_even_share:
        reach = ": out of reach" if endpoint.break_even_tokens > plan.usable_tokens else ""
        volume = words.large(endpoint.break_even_tokens)
        share = f"~{words.percent(endpoint.break_even_share)} of capacity"
        facts.append(("Break-even", f"{volume} tokens a month on {fleet}, {share}{reach}"))
    if plan.provisioned and plan.provisioned.break_even_tokens:
        volume = words.large(plan.provisioned.break_even_tokens)
        facts.append(("Provisioned", f"beats per-token from {volume} tokens a month"))
    return "\n\n".join([headline, table(bills), table(facts)])


def _price(usd: float) -> str:
    """Token prices are often fractions of a cent apart."""
    return words.dollars(usd) if usd >= 0.1 else f"${words.figure(usd, 4)}"
