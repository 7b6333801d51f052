"""The page of a plan, for the person who signs it."""

from jaxscale.core.units import format_duration
from jaxscale.planning import words
from jaxscale.report import plan_text, transformer_text
from jaxscale.report.abridge import thinned
from jaxscale.report.page import blocks, fit
from jaxscale.report.page.blocks import Document, Page, Section, Slider
from jaxscale.report.text import as_cells, percent, time_span


def _answer(document: Document) -> list[str]:
    best, request = document["best"], document["request"]
    time, cost = time_span(best), plan_text.cost_span(document, best)
    budget = plan_text.money(document)(best["cost_at_confidence"])
    if not request["currency"]:
        budget += " in the currency of the price"
    return [
        plan_text.verdict(document),
        f"For {plan_text.work(request)}, it should take {time} and cost {cost}, where the "
        "brackets are 90% intervals.",
        f"To be {percent(request['confidence'])} sure, allow "
        f"{format_duration(best['time_at_confidence'])} and {budget}.",
    ]


def _stop(document: Document, choice: Document) -> dict[str, str]:
    """One position of the slider. The page's script only copies these texts."""
    mark = "The pick: " if choice is document["best"] else ""
    hardware = words.hardware_in_words(choice)
    if choice["provider"]:
        hardware = f"{choice['devices']:,} x {choice['accelerator']} at {words.seller(choice)}"
    return {
        "deadline": f"Within {format_duration(choice['time_at_confidence'])}",
        "layout": mark + words.layout_in_words(choice),
        "hardware": hardware,
        "time": time_span(choice),
        "cost": plan_text.cost_span(document, choice),
    }


def _deadlines(document: Document) -> list[Section]:
    """The slider, with the pick and each choice that is the cheapest for some deadline."""
    best, kept = document["best"], list[Document]()
    others = [one for one in document["frontier"] if one["time"] != best["time"]]
    for one in sorted([best, *others], key=lambda one: one["time_at_confidence"]):
        if one is best or not kept or one["cost_at_confidence"] < kept[-1]["cost_at_confidence"]:
            kept.append(one)
    if len(kept) < 2:
        return []
    outputs = {"hardware": "Rent", "time": "Likely time", "cost": "Likely cost"}
    slider = Slider("deadline", outputs, [_stop(document, one) for one in kept], kept.index(best))
    sure = percent(document["request"]["confidence"])
    return [Section("Try a deadline", f"Each is met with {sure} confidence.", slider=slider)]


def _by_accelerator(document: Document) -> list[Section]:
    if len(choices := document["by_accelerator"]) < 2:
        return []
    rows = [
        {
            "accelerator": one["accelerator"] or one["offer"],
            "cost": plan_text.cost_span(document, one),
            "time": time_span(one),
            "devices": f"{one['devices']:,}",
            "from": words.seller(one),
            "within the limits": "yes" if one["feasible"] else "no",
        }
        for one in choices
    ]
    table = blocks.table(*as_cells(rows), left=1)
    text = (
        "The best first. They are ranked by what holds at the confidence, so hardware that little "
        "is known about pays for its wider range."
    )
    return [Section("The best plan on each accelerator", text, tables=[table])]


def _alternatives(document: Document) -> Section:
    groups = {
        "Fastest to cheapest (chance: of meeting the limits)": thinned(document["frontier"], 12),
        "Runners-up": document["runners_up"],
    }
    tables = [
        blocks.table(*plan_text.option_rows(document, options), left=1, caption=caption)
        for caption, options in groups.items()
        if options and options != [document["best"]]
    ]
    upgrades = plan_text.sensitivity_rows(document)
    tables.append(blocks.table(*upgrades, left=1, caption="What an upgrade would save"))
    return Section("Alternatives", tables=tables)


def _of_a_transformer(document: Document, charts: list[str]) -> list[Section]:
    best, parts = document["best"], transformer_text.where_it_goes(document)
    sections = [
        Section("Where time and memory go", charts=charts, facts=parts, main=True),
        Section("Assumptions", notes=document["assumptions"], main=True),
    ]
    if runs := plan_text.trial_rows(document):
        text = "Each is a few minutes. `jaxscale fit` reads their logs, and the plan then narrows."
        sections.append(Section("Short runs to settle it", text, facts=runs))
    title = plan_text.launch_title(best)
    return [*sections, Section("For whoever launches it", f"{title}.", code=best["launch"])]


def _of_a_measured_job(document: Document) -> list[Section]:
    job, sections = document["fit"], []
    if document["remedies"]:
        sections.append(Section("What would speed it up", facts=plan_text.remedy_rows(document)))
    return [
        *sections,
        Section("The measured job", f"{job['verdict']} {fit.trust(job)}", blocks.charts(job)),
        *fit.slider(job, "Try a size", "On the measured cluster, at the measured batch."),
        *(
            section._replace(main=section.title == "Assumptions")
            for section in fit.evidence(job, [*document["assumptions"], *job["assumptions"]])
        ),
    ]


def page(document: Document) -> Page:
    """The pick and its alternatives, then what they rest on."""
    model, charts = document["request"]["model"], blocks.charts(document)
    warnings = document["warnings"]
    if not document["measured"]:
        warnings = [plan_text.basis(document), *warnings]
    sections = [
        Section("The pick", facts=plan_text.facts(document), main=True),
        *_deadlines(document),
        *_by_accelerator(document),
        Section("Cost against time, and upgrades", charts=charts[:2], main=True),
        _alternatives(document),
        *(_of_a_transformer(document, charts[2:]) if model else _of_a_measured_job(document)),
    ]
    if document["excluded"]:
        sections.append(Section("Offers left out", notes=words.left_out(document["excluded"])))
    title = f"Training plan for {model}" if model else "Training plan"
    return Page(title, _answer(document), warnings, sections)
