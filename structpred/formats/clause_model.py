"""Conversion of factors to clauses, for the WCNF, WCSP and CFN writers."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import chain, combinations, product
from typing import Any

from structpred.arrays import Array
from structpred.formats.binary_model import BinaryModel

_MAX_PAIRWISE_SIZE = 6  # up to this size, a clause for each pair is the smaller at-most-one


class ClauseModel(BinaryModel):
    """A model whose constraints are `clauses`: tuples of literals."""

    def __init__(self) -> None:
        super().__init__()
        self.clauses: list[tuple[int, ...]] = []  # the garbage collector skips tuples of integers

    def at_least_one(self, literals: Iterable[int]) -> None:
        self.clauses.append(tuple(literals))

    def add_exactly_one(self, scope: tuple[int, ...]) -> None:
        self.at_least_one(scope)
        self.at_most_one(scope)

    def table(self, literals: Sequence[int], rows: Array, scores: Array) -> None:
        """Give a dense table a variable only for each cell without its commonest finite score."""
        cells, values = rows.tolist(), scores.tolist()
        groups = [sorted(set(column)) for column in zip(*cells, strict=True)]
        is_partition = sorted(chain(*groups)) == list(range(len(literals)))
        is_dense = len(set(map(tuple, cells))) == len(cells) == math.prod(map(len, groups))
        if not (is_partition and is_dense and max(values) > -math.inf):
            return super().table(literals, rows, scores)
        for group in groups:
            self.exactly_one([literals[index] for index in group])
        ((default, _),) = Counter(value for value in values if value > -math.inf).most_common(1)
        self.constant += default
        for cell, value in zip(cells, values, strict=True):
            if value != default:
                mismatches = [~literals[index] for index in cell]
                if value == -math.inf:
                    self.at_least_one(mismatches)
                else:
                    self.or_equals(mismatches, ~self.booleans([value - default])[0])

    def at_most_one(self, literals: Iterable[int]) -> None:
        """Replace three literals at a time by their disjunction (Klieber and Kwon, 2007)."""
        queue = deque(literals)
        while len(queue) > _MAX_PAIRWISE_SIZE:
            group = [queue.popleft() for _ in range(3)]
            self.at_most_one(group)
            queue.extend(self.booleans([0.0]))
            self.or_equals(group, queue[-1])
        self.clauses += ((~a, ~b) for a, b in combinations(queue, 2))

    def add_row(self, weights: dict[int, Any], lower: Any, upper: Any) -> None:
        """Encode a row of integers: as a clause or an at-most-one if it is one, else by adders."""
        terms = [(v if w > 0 else ~v, abs(int(w))) for v, w in weights.items()]
        shift = -sum(int(weight) for weight in weights.values() if weight < 0)
        total = sum(weight for _, weight in terms)
        lower, upper = max(lower + shift, 0), min(upper + shift, total)
        if lower > upper:
            return self.at_least_one([])
        literals, smallest = [literal for literal, _ in terms], sorted(w for _, w in terms)[:2]
        if 0 < lower <= smallest[0]:
            self.at_least_one(literals)
            lower = 0
        if upper < total and max(weight for _, weight in terms) <= upper < sum(smallest):
            self.at_most_one(literals)
            upper = total
        if lower > 0 or upper < total:
            digits = self._add_adder_network(terms)
            highest = (1 << len(digits)) - 1
            self._limit_number(digits, int(upper) if upper < total else highest)
            self._limit_number([~digit for digit in digits], highest - int(lower))

    def _add_adder_network(self, terms: list[tuple[int, int]]) -> list[int]:
        """Return the binary digits of a sum, lowest first (Eén and Sörensson, 2006)."""
        buckets: defaultdict[int, deque[int]] = defaultdict(deque)
        for literal, weight in terms:
            for bit in range(weight.bit_length()):
                if weight >> bit & 1:
                    buckets[bit].append(literal)
        digits: list[int] = []
        while buckets:
            bucket = buckets.pop(len(digits), None) or deque(self.booleans([-math.inf]))
            while len(bucket) > 1:
                digit, carry = self._add_adder(
                    [bucket.popleft() for _ in range(min(3, len(bucket)))]
                )
                bucket.append(digit)
                buckets[len(digits) + 1].append(carry)
            digits.append(bucket[0])
        return digits

    def _add_adder(self, inputs: list[int]) -> tuple[int, int]:
        """Return the parity and the carry of two or three literals."""
        parity, carry = self.booleans([0.0, 0.0])
        for values in product((False, True), repeat=len(inputs)):
            mismatches = [~x if value else x for x, value in zip(inputs, values, strict=True)]
            self.at_least_one([*mismatches, parity if sum(values) % 2 else ~parity])
        self.clauses += ((~a, ~b, carry) for a, b in combinations(inputs, 2))
        self.clauses += ((*others, ~carry) for others in combinations(inputs, len(inputs) - 1))
        return parity, carry

    def _limit_number(self, digits: list[int], limit: int) -> None:
        """Require the number with these binary `digits` to be at most `limit`."""
        higher_ones: list[int] = []
        for bit, digit in reversed(list(enumerate(digits))):
            if limit >> bit & 1:
                higher_ones.append(~digit)
            else:
                self.at_least_one([*higher_ones, ~digit])
