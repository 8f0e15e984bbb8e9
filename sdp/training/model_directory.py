"""The model directory during training: its lock, and the order of writes.

A run writes nothing but the lock file until its first epoch is saved. It then works in the model
directory itself or, if that holds a model, in the subdirectory `.replacement` until it has
finished. A model is finished once it has weights and no checkpoint.
"""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from sdp.models import storage
from sdp.models.storage import (
    COMMITTED_DIRECTORY,
    CONFIG_FILE,
    VOCABULARIES_FILE,
    WEIGHTS_FILE,
    locate_file,
)
from sdp.parser.base import Parser
from sdp.pictures import learning_curve
from sdp.runtime import distributed
from sdp.settings import DEFAULT_SETTINGS, Settings
from sdp.training import digests
from sdp.training.checkpoint import CHECKPOINT_FILE, TrainingState
from structpred.files import InputError, copy_permissions, write_text

LOG_FILE, HISTORY_FILE, CURVE_FILE = "train.log", "history.json", "learning-curve.svg"
#: It is never deleted, or two processes could lock two different files of this name.
_LOCK_FILE = ".lock"
_REPLACEMENT_DIRECTORY = ".replacement"
_STAGING_DIRECTORY = ".model.partial"
_REPORT_FILES = LOG_FILE, HISTORY_FILE, CURVE_FILE
_PRIVATE_MODE = 0o700  # the mode of a directory whose files may replace private ones


class ModelDirectory(ExitStack):
    """The output of one run. Leaving its `with` block releases the lock.

    Args:
        model_directory: The directory of the finished model.
        resume: Whether to continue the run that the directory holds, if any.
        overwrite: Whether the directory may hold other files.

    Raises:
        InputError: The directory holds files, and neither flag applies.
    """

    def __init__(self, model_directory: Path, resume: bool, overwrite: bool) -> None:
        super().__init__()
        if model_directory.exists() and not model_directory.is_dir():
            raise InputError(f"{model_directory}: expected a directory, found a file")
        self.model_directory, self._overwrite = model_directory, overwrite
        #: The directory of this run's checkpoint, weights and log.
        self.run_directory = self._find_latest_run()
        self.is_resuming = resume and _has_file(self.run_directory, WEIGHTS_FILE)
        self._has_saved = self.is_resuming
        self._unwritten_log: list[str] = []
        if not self.is_resuming:
            self._require_writable()  # early, since reading the corpora takes time

    @property
    def is_finished(self) -> bool:
        return _has_file(self.run_directory, WEIGHTS_FILE) and not _has_file(
            self.run_directory, CHECKPOINT_FILE
        )

    def start_run(self, parser: Parser, data_digest: str) -> None:
        """Lock the directory for a new run of `parser`."""
        self._acquire_lock()
        self._require_writable()  # another run may have written to it since the first check
        has_model = _has_file(self.model_directory, WEIGHTS_FILE)
        self.run_directory = (
            self.model_directory / _REPLACEMENT_DIRECTORY if has_model else self.model_directory
        )
        self._parser, self._data_digest = parser, data_digest
        stored_settings = storage.dump_settings(parser.settings)
        self.run_digest = digests.compute_run_digest(data_digest, stored_settings)

    def resume_run(
        self,
        settings: Settings,
        corpora: digests.Corpora,
        vectors: digests.Vectors,
        initial_digest: bytes,
    ) -> None:
        """Lock the directory, and require that its run had these settings and this data."""
        has_pending_commit = (self.run_directory / COMMITTED_DIRECTORY).exists()
        if has_pending_commit or not self.is_finished:  # a finished model may be read-only
            self._acquire_lock()
            self.run_directory = self._find_latest_run()
        stored_settings, config = storage.read_config(self.run_directory)
        for name, value in settings:
            stored_value = getattr(stored_settings, name)
            # The command of a run that predates a setting now resolves to that setting's default.
            is_newer = name not in config["settings"] and value == getattr(DEFAULT_SETTINGS, name)
            if value != stored_value and not (
                is_newer or name in digests.RESUME_INDEPENDENT_SETTINGS
            ):
                expected, actual = ("unset" if v is None else v for v in (stored_value, value))
                raise InputError(
                    f"{self.model_directory}: cannot resume: the stored run had {name} = "
                    f"{expected}, not {actual}; repeat its command, or restart training with "
                    "--overwrite instead of --resume"
                )
        self._data_digest = str(config.get("data_digest"))
        if not digests.has_data_digest(self._data_digest, corpora, vectors, initial_digest):
            raise InputError(
                f"{self.model_directory}: cannot resume: the stored run had other data, "
                "or another initial model"
            )
        self.run_digest = digests.compute_run_digest(self._data_digest, config["settings"])

    @contextmanager
    def open_epoch_directory(self) -> Iterator[Path]:
        """Yield the directory to write an epoch's checkpoint and weights to."""
        if self._has_saved:
            yield self.run_directory
            return
        with self._commit_files(self.run_directory) as staging_directory:
            storage.save_metadata(self._parser, staging_directory, self._data_digest)
            yield staging_directory
        self._has_saved = True

    def append_log_line(self, line: str) -> None:
        self._unwritten_log.append(line + "\n")
        if self._has_saved:
            with (self.run_directory / LOG_FILE).open("a", encoding="utf-8") as file:
                file.writelines(self._unwritten_log)
            self._unwritten_log.clear()

    def write_history(self, state: TrainingState) -> None:
        """Write the epochs so far, and their curves, to the run's directory."""
        history = [epoch.model_dump() for epoch in state.history]
        storage.write_json(self.run_directory / HISTORY_FILE, history)
        with write_text(self.run_directory / CURVE_FILE) as file:
            file.write(learning_curve(history))

    def publish_model(self, parser: Parser) -> None:
        """Make `parser` the directory's finished model, and remove the run's other files."""
        with self._commit_files(self.model_directory) as staging_directory:
            storage.save_metadata(parser, staging_directory, self._data_digest)
            storage.save_weights(parser, staging_directory)
            for name in _REPORT_FILES:
                shutil.copyfile(self.run_directory / name, staging_directory / name)

    def _find_latest_run(self) -> Path:
        replacement = self.model_directory / _REPLACEMENT_DIRECTORY
        return replacement if _has_file(replacement, WEIGHTS_FILE) else self.model_directory

    def _require_writable(self) -> None:
        if self._overwrite:
            return
        directory, run_directory = self.model_directory, self._find_latest_run()
        if _has_file(run_directory, CHECKPOINT_FILE):
            raise InputError(f"{directory}: holds an unfinished run; use --resume or --overwrite")
        if _has_file(run_directory, WEIGHTS_FILE):
            raise InputError(f"{directory}: holds a finished model; use --overwrite to replace it")
        if {path.name for path in directory.glob("*")} - {_LOCK_FILE, _STAGING_DIRECTORY}:
            raise InputError(f"{directory}: is not empty; use --overwrite to write a model into it")

    def _acquire_lock(self) -> None:
        """Acquire the exclusive lock, and complete any commit that a killed run left pending."""
        if distributed.is_rank_zero():
            self.model_directory.mkdir(parents=True, exist_ok=True)
            try:
                self.enter_context(filelock.FileLock(self.model_directory / _LOCK_FILE, timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"{self.model_directory}: another run is writing to it; "
                    "wait for that run, or name another directory"
                ) from None
            _complete_commit(self.model_directory)
            _complete_commit(self.model_directory / _REPLACEMENT_DIRECTORY)
        distributed.wait_for_ranks()  # the other ranks read the directory only after this

    @contextmanager
    def _commit_files(self, directory: Path) -> Iterator[Path]:
        """Yield an empty directory, whose files then replace the model in `directory` together.

        One rename commits them: from then on `locate_file` finds the new files.
        """
        staging_directory = self.model_directory / _STAGING_DIRECTORY
        shutil.rmtree(staging_directory, ignore_errors=True)
        try:
            staging_directory.mkdir(
                _PRIVATE_MODE if _has_file(self.model_directory, WEIGHTS_FILE) else 0o777
            )
            yield staging_directory
            for path in staging_directory.iterdir():
                copy_permissions(directory / path.name, path)
            directory.mkdir(_PRIVATE_MODE, exist_ok=True)
            shutil.copymode(directory, staging_directory)
            staging_directory.replace(directory / COMMITTED_DIRECTORY)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
        _complete_commit(directory)


def _has_file(directory: Path, name: str) -> bool:
    return locate_file(directory, name).exists()


def _complete_commit(directory: Path) -> None:
    """Move committed files into `directory`. Idempotent, so it can be repeated after a crash."""
    committed = directory / COMMITTED_DIRECTORY
    if not committed.exists():
        return
    if (committed / CONFIG_FILE).exists():  # it moves first, so these files are still the old ones
        shutil.rmtree(directory / _REPLACEMENT_DIRECTORY, ignore_errors=True)
        for name in (CHECKPOINT_FILE, *_REPORT_FILES):
            (directory / name).unlink(missing_ok=True)
        for name in (CHECKPOINT_FILE, WEIGHTS_FILE, HISTORY_FILE, CURVE_FILE):
            for temporary in directory.glob(f".{name}.*.partial"):  # from an interrupted write
                shutil.rmtree(temporary, ignore_errors=True)
    for name in (CONFIG_FILE, VOCABULARIES_FILE, CHECKPOINT_FILE, WEIGHTS_FILE, *_REPORT_FILES):
        if (committed / name).exists():
            (committed / name).replace(directory / name)
    shutil.rmtree(committed)
