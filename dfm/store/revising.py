"""Making an edited manifest a store's, so that a kill at any moment loses nothing.

Each config's journal is written first. The new edition of the manifest then appears at once, and
names the journals. Until then the store is as it was, and from then on any run finishes the update.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dfm.data.manifest import Manifest
from dfm.data.names import from_system
from dfm.store import location
from dfm.store.config import ConfigStore
from dfm.store.journal import apply_journal, has_journal, write_journal
from dfm.store.revised import RevisedConfig
from dfm.store.root import Edition, Store
from dfm.store.sharing import keep_scores

JOURNAL = ".update-"


@dataclass(frozen=True)
class Revision:
    number: int
    manifest: Manifest
    digests: Sequence[str]
    configs: Mapping[str, RevisedConfig]  # all of the store's


def revise(store: Store, revision: Revision, run_id: str) -> Store:
    """This stops every driver of the store."""
    owned = [_take_over(config, run_id) for config in store.configs().values()]
    now = Store(store.path)
    planned = {name: (c.had_model, c.before.spec) for name, c in revision.configs.items()}
    if planned != {name: (c.has_model, c.spec) for name, c in now.configs().items()}:
        raise store.changed_meanwhile()
    store.raise_format()
    edition = Edition(
        revision=revision.number,
        journal=f"{JOURNAL}{revision.number}-{run_id}",
        disturbed=tuple(name for name, config in revision.configs.items() if config.is_disturbed),
    )
    for name, config in revision.configs.items():
        if config.spec.imported and config.lost_scores():  # which dfm cannot compute again
            keep_scores(store, name, mark=f"before-update-{revision.number}-{run_id[:8]}")
        write_journal(config, revision.manifest, store.path / edition.journal / name)
    folder = from_system(str(revision.manifest.folder))
    for own in owned:
        own.check_owner()
        own.take_over(own.run.model_copy(update={"folder": folder}))
    store = store.add_edition(revision.manifest, revision.digests, edition)
    if store.edition != edition:
        raise store.changed_meanwhile()
    return finish_update(store, run_id)


def finish_update(store: Store, run_id: str | None = None) -> Store:
    """If one was stopped after its edition appeared."""
    present = [path.name for path in store.path.iterdir() if path.name.startswith(JOURNAL)]
    if not present or store.edition.journal not in present:
        return store
    journals, revision = store.path / store.edition.journal, store.edition.revision
    for name, config in store.all_configs().items():
        if config.spec.revision == revision:
            continue
        if has_journal(journals / name) or config.has_results:
            apply_journal(journals / name, _take_over(config, run_id or uuid.uuid4().hex))
        else:  # a run added it at the last moment, and has stopped
            location.remove_group(config.folder)
    store.consolidate(always=True)
    for name in present:  # with those of attempts that were stopped
        if int(name.removeprefix(JOURNAL).partition("-")[0]) <= revision:
            location.remove_tree(store.path / name)
    return Store(store.path)


def _take_over(config: ConfigStore, run_id: str) -> ConfigStore:
    """Elsewhere an older worker's last write is harmless. Here its tile may have moved."""
    owned = config.take_over(config.run.renamed(run_id))
    location.cancel_writes(config.folder)
    return owned
