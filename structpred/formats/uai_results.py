"""The UAI competitions' result files: the task's name, and then a line for each graph."""

from collections.abc import Iterable, Sequence
from math import log

from structpred.files import StrPath, get_format_suffix, write_text


def write_assignments(path: StrPath, assignments: Iterable[Sequence[int]]) -> None:
    """Write the MPE task: the number of variables, and the state of each."""
    _write_task(path, "MPE", ([len(states), *states] for states in assignments))


def write_probabilities(
    path: StrPath, results: Iterable[tuple[float, Sequence[Sequence[float]]]]
) -> None:
    """Write log-partitions and marginals: the PR task if `path` ends in `.PR`, and else MAR."""
    if get_format_suffix(path).upper() == ".PR":
        _write_task(path, "PR", ([log_partition / log(10)] for log_partition, _ in results))
    else:
        _write_task(path, "MAR", (_list_marginal_fields(rows) for _, rows in results))


def _list_marginal_fields(rows: Sequence[Sequence[float]]) -> list[float]:
    return [len(rows), *(field for row in rows for field in (len(row), *row))]


def _write_task(path: StrPath, task: str, lines: Iterable[Sequence[float]]) -> None:
    with write_text(path) as file:
        print(task, file=file)
        for fields in lines:
            print(*fields, file=file)
