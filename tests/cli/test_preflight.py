"""`ndforge preflight`: scans, saved files, cost, and advice on failed deployments."""

import json
import re

import pytest

from ndforge.arm.advice import explain
from ndforge.preflight.rights import may_assign_roles
from support.arm_stub import error
from support.builders import (
    H100,
    H100_FAMILY,
    head_sku,
    imported_by,
    ndforge,
    restriction,
    sku,
    usages,
)
from support.outside import ROOT, sample

PLAN = ("preflight", "--size", H100, "--nodes", 2)


def report(*flags, plan=PLAN):
    result = ndforge(*plan, *flags, "--json")
    return result.code, json.loads(result.out)


@pytest.fixture
def world(arm):
    """Six regions, each with another answer."""
    regions = {
        "small": (sku(region="small", zones="2"), {H100_FAMILY: 192}),
        "large": (sku(region="large", restrictions=[restriction("1", "large")]), {"cores": 1000}),
        "short": (sku(region="short"), {H100_FAMILY: 96}),
        "closed": (sku(region="closed", restrictions=[restriction(region="closed")]), {}),
        "bare": (head_sku(region="bare"), {}),
        "broken": (sku(region="broken"), None),
    }
    for name, (offer, rows) in regions.items():
        arm.replies[f"eq '{name}'"] = [{"value": [offer]}]
        reply = error(403, "AuthorizationFailed") if rows is None else {"value": usages(rows)}
        arm.replies[f"/{name}/usages"] = [reply]
    listed = [{"name": name, "metadata": {"regionType": "Physical"}} for name in regions]
    geography = {"name": "europe", "metadata": {"regionType": "Logical"}}
    arm.replies["/locations?"] = [{"value": [*listed, geography]}]
    return arm


def test_a_scan_ranks_every_region_and_one_failure_does_not_sink_it(world):
    code, found = report("--all-regions")
    assert [(r["region"], r["status"], r["max_nodes"], r["zones"]) for r in found["regions"]] == [
        ("large", "pass", 10, ["2", "3"]),
        ("small", "pass", 2, ["2"]),
        ("broken", "unknown", None, ["1", "2", "3"]),
        ("short", "fail", 1, ["1", "2", "3"]),
        ("bare", "fail", 0, []),
        ("closed", "fail", 0, []),
    ]
    assert (code, found["status"], found["second_region"]) == (0, "warn", "small")


@pytest.mark.parametrize(
    ("regions", "code"), [("short,closed", 1), ("short,broken", 3), ("closed,Small", 0)]
)
def test_a_scan_passes_only_if_a_region_fits(world, regions, code):
    flags = [word for region in regions.split(",") for word in ("--region", region)]
    assert report(*flags)[0] == code


def test_the_table_names_a_second_region_with_its_request(world):
    text = ndforge(*PLAN, "--region", "closed,short,bare,large").out
    assert re.search(r"large +pass +10 +2,3\nshort +fail +1 .*96 vCPUs short\nclosed", text)
    assert re.search(r"request quota in short.*value=192 .*/locations/short", text, re.DOTALL)
    assert "Not offered in bare" in text
    assert "Quota is not capacity" in text


def test_the_table_tells_the_heads_obstacle_from_the_nodes(world):
    text = ndforge(*PLAN, "--head-size", "D4s_v5", "--region", "large,bare").out
    assert re.search(r"large +fail .*head node: not offered in large\n", text)
    assert "Not offered in bare." in text


def test_regions_that_cannot_be_listed_fall_back_on_the_catalogue_and_say_so(arm):
    arm.replies["/locations?"] = [error(403, "AuthorizationFailed")]
    code, found = report("--all-regions")
    assert (code, found["status"], len(found["regions"])) == (0, "warn", 35)


def test_cost_is_from_the_dated_list_price_or_the_users_rate(arm):
    listed = report("--region", "eastus")[1]["cost"]
    assert (listed["usd_per_hour"], listed["usd_per_month"]) == (196.64, 143547.2)
    assert "list price of 2026-06" in listed["source"]
    assert report("--region", "eastus", "--rate", 50)[1]["cost"]["usd_per_month"] == 73_000


def test_a_size_outside_the_catalogue_is_checked_if_azure_lists_it(arm):
    arm.replies["/skus"] = [{"value": [sku("Standard_ND96isr_H100_v6")]}]
    newer = ("preflight", "--nodes", 2, "--region", "eastus", "--size")
    code, found = report(plan=(*newer, "nd96isr_h100_v6"))
    assert (code, found["cost"]) == (0, None)
    assert ndforge(*newer, "NCC40ads_H100_v5").code == 1
    typo = ndforge(*newer, "ND96isr_H10_v5")
    assert (typo.code, f"did you mean {H100}?" in typo.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "finding"),
    [
        (("--nodes", 101), ("node-limit", "warn")),
        (("--size", "D4s_v5"), ("no-rdma", "warn")),
        (("--image", "microsoft-dsvm:ubuntu-hpc:2404-gb"), ("wrong-architecture", "fail")),
    ],
)
def test_a_plan_that_makes_no_fabric_is_no_clean_pass(arm, flags, finding):
    findings = report("--region", "eastus", *flags)[1]["findings"]
    assert [(f["id"], f["status"]) for f in findings if f["status"] != "pass"] == [finding]


@pytest.mark.parametrize(
    "flags",
    [
        (*PLAN,),
        (*PLAN, "-s", "dev", "--region", "eastus"),
        ("preflight", "-s", "dev", "--spot"),
        (*PLAN, "--all-regions", "--region", "eastus"),
        (*PLAN, "--all-regions", "--held", 2),
        (*PLAN, "--region", "eastus", "--rate", "inf"),
        (*PLAN, "--region", "east'us"),
        (*PLAN, "--region", "eastus", "--skus-file", "alone.json"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(arm, flags):
    result = ndforge(*flags)
    assert (result.code, "fix:" in result.err, arm.requests) == (2, True, [])


SKUS = [sku(), head_sku(), sku(region="westus", restrictions=[restriction(region="westus")])]
USAGES = usages({H100_FAMILY: 96})


@pytest.fixture
def saved(tmp_path):
    def flags(skus=SKUS, usage=USAGES, region=("--region", "eastus")):
        for name, content in [("skus", skus), ("usage", usage)]:
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            (tmp_path / name).write_bytes(data)
        return (*region, "--skus-file", tmp_path / "skus", "--usage-file", tmp_path / "usage")

    return flags


def pretty(entries):
    return json.dumps(entries, indent=2)


@pytest.mark.parametrize(
    "save",
    [
        lambda entries: {"value": entries, "nextLink": None},
        lambda entries: re.sub(r": (\d+)", r': "\1"', pretty(entries)).encode(),
        lambda entries: pretty(entries).replace("\n", "\r\n").encode("utf-16"),
        lambda entries: pretty(entries).encode("utf-8-sig"),
        lambda entries: (
            f"WARNING: {{x}} is [deprecated]\n[warn] old\n{pretty(entries)}\nDone".encode()
        ),
        lambda entries: f"\x1b[93mUpgrade available.\x1b[0m\n\x1b[0m{pretty(entries)}".encode(),
        lambda entries: "\n".join(
            json.dumps({"value": [each], "nextLink": each is not entries[-1]}) for each in entries
        ).encode(),
    ],
)
def test_files_as_people_save_them_give_the_same_report(saved, save):
    clean = report(*saved())
    assert (clean[0], clean[1]["regions"][0]["max_nodes"]) == (1, 1)
    assert report(*saved(save(SKUS), save(USAGES))) == clean


@pytest.mark.parametrize(
    ("files", "cause", "fix"),
    [
        ({"usage": b"CurrentValue  Limit\n------------  -----\n0  96"}, "table", "list-usage"),
        ({"skus": USAGES, "usage": SKUS}, "belongs to --usage-file", "list-skus --all"),
        ({"skus": pretty(SKUS).encode()[:-30]}, "cut short", "list-skus"),
        ({"skus": b""}, "is empty", "list-skus"),
        ({"skus": []}, "lists no sizes", "list-skus"),
        ({"skus": b"ERROR: Please run 'az login'"}, "az login", "list-skus"),
        ({"skus": [{"name": H100, "numberOfCores": 96}]}, "not Azure's whole list", "list-skus"),
        ({"skus": b"[" * 100_000}, "holds no JSON", "list-skus"),
        (
            {"usage": {"error": {"code": "AuthorizationFailed"}}},
            "AuthorizationFailed",
            "list-usage",
        ),
        ({"usage": USAGES + usages()}, "two regions", "list-usage"),
        ({"usage": [{"currentValue": "many"}]}, "another form", "list-usage"),
        (
            {"region": ("--region", "uksouth")},
            "for eastus, westus, not uksouth",
            "--location uksouth",
        ),
        ({"region": ()}, "covers eastus, westus", "--region"),
    ],
)
def test_the_wrong_file_is_named_with_the_right_command(saved, files, cause, fix):
    result = ndforge(*PLAN, *saved(**files))
    message, _, advice = result.err.partition("fix:")
    assert (result.code, cause in message, fix in advice) == (2, True, True), result.err


def test_a_size_missing_from_one_saved_page_is_unknown(saved):
    code, found = report(*saved({"value": [head_sku()], "nextLink": "more"}, usages()))
    assert (code, found["regions"][0]["max_nodes"]) == (3, None)


def test_a_stack_checked_offline_says_what_was_left_out(saved, monkeypatch):
    monkeypatch.chdir(ROOT)
    plan = ("preflight", "-s", "demo", *saved(usage=usages({H100_FAMILY: (96, 192)})))
    code, found = report("--held", 1, plan=plan)
    assert (report(plan=plan)[0], code) == (1, 0)
    assert "not-checked" in [finding["id"] for finding in found["findings"]]


def test_a_file_over_the_limit_is_refused_unread(saved, tmp_path):
    flags = saved()
    with (tmp_path / "skus").open("wb") as sparse:
        sparse.truncate(2**40)
    assert "256 MB" in ndforge(*PLAN, *flags).err


def test_saved_files_need_neither_pulumi_nor_the_azure_sdk(saved):
    imported = imported_by(*PLAN, *saved())
    assert "ndforge" in imported
    assert not {"pulumi", "azure"} & imported


@pytest.mark.parametrize("usage", ["arm-usages-westus-2025-03.json", "cli-list-usage-westus.json"])
def test_real_saved_replies(usage):
    """The files are from different subscriptions and regions: the pairing is synthetic."""
    skus = ("--skus-file", sample("arm/cli-list-skus-gpu-swedencentral-2025-07.json"))
    code, found = report(*skus, "--usage-file", sample(f"arm/{usage}"))
    failed = {finding["id"] for finding in found["findings"] if finding["status"] == "fail"}
    assert (code, failed) == (1, {"size-restricted", "quota-family", "quota-regional"})
    table = ndforge(*PLAN, *skus, "--usage-file", sample("arm/cli-list-usage-westus-table.txt"))
    assert "is a table" in table.err


CONTRIBUTOR = {"actions": ["*"], "notActions": ["Microsoft.Authorization/*/Write"]}


@pytest.mark.parametrize(
    ("roles", "allowed"),
    [
        ([{"actions": ["*"], "notActions": []}], True),
        ([CONTRIBUTOR], False),
        ([CONTRIBUTOR, {"actions": ["*/read", "Microsoft.Authorization/*"]}], True),
        ([{"actions": ["*/read"]}], False),
    ],
)
def test_one_roles_exclusion_does_not_cancel_anothers_right(roles, allowed):
    assert may_assign_roles(roles) is allowed


@pytest.mark.parametrize(
    ("code", "message", "words"),
    [
        (
            "OperationNotAllowed",
            f"exceeding approved {H100_FAMILY} Cores quota. (Minimum) New Limit Required: 384.",
            f"quota in {H100_FAMILY}\n  fix: request a limit of 384",
        ),
        ("OperationNotAllowed", "exceeding approved Total Regional Cores quota.", "in cores"),
        ("ZonalAllocationFailed", "", "no free hardware"),
        ("OverconstrainedAllocationRequest", "", "remove ndforge:zone"),
        ("SkuNotAvailable", "", "restricted"),
        ("PropertyChangeNotAllowed", "", "undo the change"),
    ],
)
def test_a_failed_deployment_is_explained(code, message, words):
    assert words in str(explain(f'Status=409 Code="{code}" Message="{message}"'))


def test_not_every_refused_operation_is_about_quota():
    assert explain('Status=409 Code="OperationNotAllowed" Message="The VM is running."') is None


def test_the_manual_lists_every_finding_id():
    source = "".join(path.read_text() for path in (ROOT / "src/ndforge/preflight").glob("*.py"))
    ids = set(re.findall(r'(?:Finding|_note)\(\s*"([a-z-]+)"|"((?:quota|no)-[a-z-]+)"', source))
    manual = (ROOT / "docs/reference/findings.md").read_text()
    assert len(ids) > 20
    assert [id_ for id_ in map("".join, ids) if f"`{id_}`" not in manual] == []
