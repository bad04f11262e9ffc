"""Settings that cannot act. Their equal scores would read as "no effect"."""

from dataclasses import replace

from dfm.methods.calibration import LEAST_COHORT
from dfm.methods.outline import FRAME, Outline, Resolved
from dfm.methods.pipeline import Pipeline
from dfm.methods.recipes import CHOOSES
from dfm.methods.settings import Usage
from dfm.methods.spec import Part

ON_WHOLE_IMAGES = "on whole images"


def idle_settings(
    outline: Outline, resolved: Resolved, pipeline: Pipeline, usage: Usage
) -> dict[str, str]:
    """Those of the user's keys whose values make no difference, each with the reason."""
    usage = replace(usage, can_warp=pipeline.solver.largest_displacement > 0)
    searches_eyed = resolved.spec.searches_eyed and usage.has_eyed_faces
    usage = replace(usage, has_unplaced_faces=usage.has_unplaced_faces or searches_eyed)
    unused = _unused_stages(usage)

    def in_part(part: Part, name: str) -> str:
        return unused.get(part) or pipeline.stages[part].idle_settings(usage).get(name, "")

    def reason(key: str) -> str:
        name = key.rpartition(".")[2]
        if key in outline.named:
            return unused.get(key, "")
        specific = [f"{owner}.{key}" for owner, own in outline.fields.items() if key in own]
        if specific and resolved.given.keys() >= set(specific):
            return f"beside {' and '.join(specific)}"
        if takers := resolved.takers[key]:
            reasons = [in_part(part, name) for part in takers]
            return reasons[0] if all(reasons) else ""
        if name == "calibrate" and pipeline.cohort and pipeline.cohort.shortcoming(usage):
            return f"with fewer than {LEAST_COHORT} people to fit on"
        if name in outline.fields[FRAME]:
            return ON_WHOLE_IMAGES if usage.whole_images else ""
        if name == "use_eyes":
            if usage.whole_images:
                return ON_WHOLE_IMAGES
            return "" if usage.has_eyed_faces else "where no face has eyes alone"
        if name not in CHOOSES:
            stage: Part = "aligner" if name in outline.fields["aligner"] else "descriptor"
            return f"with the {stage} {resolved.spec.parts[stage].name}"
        if chosen := outline.named.get(CHOOSES[name]):
            return f"with {CHOOSES[name]}={chosen.name}"
        if name == "frontalise" and resolved.shorthands.frontalise > resolved.shorthands.align:
            return "with align=false"
        return unused.get(CHOOSES[name], "")

    reasons = {key: reason(key) for key in resolved.given}
    return {key: why for key, why in reasons.items() if why}


def _unused_stages(usage: Usage) -> dict[str, str]:
    if usage.whole_images:
        return dict.fromkeys(("detector", "aligner"), ON_WHOLE_IMAGES)
    if not usage.has_unplaced_faces:
        return {"detector": "where every face has a box or eyes"}
    return {}
