"""toulbar2's `.cfn`: JSON in which quotes, commas, colons and field names are optional."""

import json
import re
from typing import Any

import numpy as np

from structpred.arrays import Array, compute_offsets, concatenate_ranges
from structpred.files import StrPath, read_text, write_text
from structpred.formats.cost_functions import (
    DENSE,
    CostFunctions,
    build_cost_graph,
    make_unsupported_error,
    read_domain_sizes,
)
from structpred.formats.cost_network import encode_network
from structpred.formats.file_graph import FileGraph, get_file_variable_names, has_cost_objective
from structpred.formats.lexer import Tokens, build_syntax
from structpred.graph import FactorGraph
from structpred.warn import warn_at_caller

_SYNTAX = build_syntax(separators=b",:", punctuation=b"{}[]", quotes=b'"')
_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_BOUND = re.compile(r"([<>])([-+]?\d{1,150}(?:\.(\d{0,150}))?)")
_VALID_NAME = re.compile(r"[^-+.\d/#\[\]{}:,\s\"\\][^/#\[\]{}:,\s\"\\]*")
_DIGIT_RANGE = range(16)  # toulbar2 scales costs by a 64-bit power of ten
_BOUND_MARGIN = 1e-3  # of the last digit, since decimal costs are summed in floating point


def read_graph(path: StrPath) -> FileGraph:
    text = read_text(path)
    text = _COMMENT_LINE.sub("", text) if "#" in text else text
    return _Parser(Tokens(path, text, _SYNTAX)).parse_graph()


class _Parser:
    """Walks the outer blocks in Python, and converts the scopes and the costs as arrays."""

    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.variable_names: dict[str, int] = {}
        self.state_names: dict[int, list[str]] = {}
        is_unquoted = tokens.data[tokens.starts - 1] != ord('"')
        is_unquoted |= tokens.data[tokens.stops] != ord('"')
        is_opening, is_closing = (
            is_unquoted & ((tokens.first_bytes == a) | (tokens.first_bytes == b))
            for a, b in (b"{[", b"}]")
        )
        self.closing_tokens: dict[int, int] = {}
        stack = []
        brackets = np.flatnonzero(is_opening | is_closing)
        for index, opens in zip(brackets.tolist(), is_opening[brackets].tolist(), strict=True):
            if opens:
                stack.append(index)
            elif stack:
                self.closing_tokens[stack.pop()] = index
        if not len(tokens) or not is_opening[0]:
            raise tokens.make_error(f"expected '{{', not {tokens.quote_line(0)}", 0)
        if stack:
            raise tokens.make_error("cut off: this bracket is never closed", stack[-1])
        tokens.check_end(self.closing_tokens[0] + 1, "the closing bracket")

    def parse_graph(self) -> FileGraph:
        blocks = [index for index in self._list_items(0) if index in self.closing_tokens]
        tags = [self.tokens.get_text(index - 1) for index in blocks]
        expected_tags = ["problem", "variables", "functions"]
        if len(blocks) != 3 or (set(tags) == set(expected_tags) and tags != expected_tags):
            raise self.tokens.make_error("expected problem, variables and functions, in order", 0)
        sign, bound, digits = self._parse_bound(blocks[0])
        state_counts = self._parse_variables(blocks[1])
        functions, scope_variables = self._parse_functions(blocks[2], len(state_counts))
        upper_bound = sign * bound - _BOUND_MARGIN * 10.0**-digits
        graph = build_cost_graph(
            self.tokens, state_counts, functions, scope_variables, upper_bound, sign
        )
        self._check_precision(blocks[2], digits)
        graph.variable_names = list(self.variable_names) or None
        graph.state_names = self.state_names
        return graph

    def _list_items(self, block: int) -> list[int]:
        """Return the first token of each item of a block."""
        items, index, stop = [], block + 1, self.closing_tokens[block]
        while index < stop:
            items.append(index)
            index = self.closing_tokens.get(index, index) + 1
        return items

    def _list_named_items(self, block: int, description: str) -> tuple[dict[str, int], list[int]]:
        """Return the index of each name in a block, and its values, which may all be unnamed."""
        tokens, items = self.tokens, self._list_items(block)
        if not items or items[0] in self.closing_tokens or not np.isnan(tokens.numbers[items[0]]):
            return {}, items
        name_tokens = np.array(items[::2])
        ids, names = tokens.intern_names(name_tokens)
        is_invalid = np.isin(name_tokens, list(self.closing_tokens)) | (ids != np.arange(len(ids)))
        tokens.raise_if_invalid(is_invalid, name_tokens, f"expected a new name of a {description}")
        if len(items) % 2:
            raise tokens.make_error(f"the {description} {names[-1][:40]!r} is undefined", items[-1])
        return dict(zip(names, range(len(names)), strict=True)), items[1::2]

    def _parse_bound(self, block: int) -> tuple[float, float, int]:
        """Return 1 to minimise or -1 to maximise, the bound, and its number of decimal digits."""
        for index in reversed(self._list_items(block)):
            if match := _BOUND.fullmatch(self.tokens.get_text(index)):
                return 1.0 if match[1] == "<" else -1.0, float(match[2]), len(match[3] or "")
        raise self.tokens.make_error("expected mustbe with a bound, such as <10.0 or >0", block)

    def _parse_variables(self, block: int) -> Array:
        """Return the state counts. A domain is its size, or a block of names."""
        tokens = self.tokens
        self.variable_names, domains = self._list_named_items(block, "variable")
        lists = {v: i for v, i in enumerate(domains) if i in self.closing_tokens}
        starts = np.array(list(lists.values()), np.int64)
        sizes = np.array([self.closing_tokens[i] - i - 1 for i in lists.values()], np.int64)
        tokens.numbers[starts] = sizes
        state_counts = read_domain_sizes(tokens, np.array(domains, np.int64))
        self.state_tokens = concatenate_ranges(starts + 1, sizes)
        self.state_variables = np.array(list(lists), np.int64).repeat(sizes)
        self.states = self.state_tokens - (starts + 1).repeat(sizes)
        is_nested = np.isin(self.state_tokens, list(self.closing_tokens))
        tokens.raise_if_invalid(is_nested, self.state_tokens, "expected the name of a state")
        ids, names = tokens.intern_names(self.state_tokens)
        texts, offsets = np.array(names, object)[ids].tolist(), compute_offsets(sizes).tolist()
        self.state_names = {v: texts[offsets[i] : offsets[i + 1]] for i, v in enumerate(lists)}
        return state_counts

    def _parse_functions(self, block: int, variable_count: int) -> tuple[CostFunctions, Array]:
        """Return the functions and their scopes, and replace the states' names by indices."""
        tokens = self.tokens
        indices, blocks = self._list_named_items(block, "function")
        fields = np.array([self._split_function(index) for index in blocks], np.int64)
        scopes, defaults, costs = fields.reshape(-1, 3).T
        arities = self._count_tokens(scopes)
        scope_variables = self._read_scopes(concatenate_ranges(scopes + 1, arities), variable_count)
        owners = np.arange(len(blocks))
        for f in [f for f, index in enumerate(costs.tolist()) if index not in self.closing_tokens]:
            owner = indices.get(tokens.get_text(costs[f]), f)
            if costs[owner] not in self.closing_tokens or arities[owner] != arities[f]:
                name = tokens.get_text(costs[f])[:40]
                cause = f"expected a function with a table of arity {arities[f]}, not {name!r}"
                raise tokens.make_error(cause, costs[f])
            owners[f] = owner
        defaults, costs = defaults[owners], costs[owners]
        widths = np.where(defaults == DENSE, 1, arities + 1)
        entry_counts, remainders = np.divmod(self._count_tokens(costs), widths)
        for f in np.flatnonzero(remainders)[:1]:
            cause = f"expected tuples of {arities[f]} states and a cost, but one is incomplete"
            raise tokens.make_error(cause, costs[f])
        functions = CostFunctions(scopes[owners], arities, defaults, costs + 1, entry_counts)
        has_tuples = (owners == np.arange(len(owners))) & (defaults != DENSE)
        self._resolve_state_names(functions, scope_variables, has_tuples)
        return functions, scope_variables

    def _count_tokens(self, blocks: Array) -> Array:
        return np.array([self.closing_tokens[i] - i - 1 for i in blocks.tolist()], np.int64)

    def _split_function(self, block: int) -> tuple[int, int, int]:
        """Return the tokens of the scope, the default cost, and the costs or a function's name."""
        tokens, closing_tokens = self.tokens, self.closing_tokens
        items = self._list_items(block) if block in closing_tokens else []
        if items and items[0] not in closing_tokens:
            tags = [tokens.get_text(index) for index in items[::2]]
            if tags in (["scope", "costs"], ["scope", "defaultcost", "costs"]) or "type" in tags:
                items = items[1::2] if len(items) % 2 == 0 else []
        if len(items) in (2, 3) and items[0] in closing_tokens:
            if len(items) == 2:
                return items[0], DENSE, items[1]
            if np.isnan(tokens.numbers[items[1]]) and "inf" not in tokens.get_text(items[1]):
                raise make_unsupported_error(tokens, items[1])
            if items[2] in closing_tokens:
                return items[0], items[1], items[2]
        raise tokens.make_error(
            "expected scope, an optional defaultcost, and costs, in order", block
        )

    def _read_scopes(self, members: Array, variable_count: int) -> Array:
        tokens = self.tokens
        named = members[np.isnan(tokens.numbers[members])]
        ids, names = tokens.intern_names(named)
        variables = np.array([self.variable_names.get(name, -1) for name in names], np.int64)[ids]
        tokens.raise_if_invalid(variables < 0, named, "expected a declared variable")
        tokens.numbers[named] = variables
        return tokens.read_integers(members, "a variable", 0, variable_count - 1)

    def _resolve_state_names(
        self, functions: CostFunctions, scope_variables: Array, has_tuples: Array
    ) -> None:
        tokens, arities = self.tokens, functions.arities
        sizes = has_tuples * functions.entry_counts * (arities + 1)
        indices = concatenate_ranges(functions.entry_starts, sizes)
        words = indices[np.isnan(tokens.numbers[indices])]
        owners = np.flatnonzero(has_tuples)
        owners = owners[functions.entry_starts[owners].searchsorted(words, "right") - 1]
        members = (words - functions.entry_starts[owners]) % (arities[owners] + 1)
        is_state = members < arities[owners]
        named = words[is_state]
        variables = scope_variables[(compute_offsets(arities)[owners] + members)[is_state]]
        ids, names = tokens.intern_names(np.concatenate([self.state_tokens, named]))
        keys = np.concatenate([self.state_variables, variables]) * len(names) + ids
        declared_keys, used_keys = np.split(keys, [len(self.state_tokens)])
        order = declared_keys.argsort(kind="stable")
        positions = declared_keys[order].searchsorted(used_keys)
        is_unknown = np.append(declared_keys[order], -1)[positions] != used_keys
        tokens.raise_if_invalid(is_unknown, named, "expected a state of the scope's variable")
        tokens.numbers[named] = self.states[order[positions]]

    def _check_precision(self, block: int, digits: int) -> None:
        scaled = self.tokens.numbers[block:] * 10.0**digits
        if len(inexact := np.flatnonzero(np.abs(scaled - np.rint(scaled)) > 1e-9 * np.abs(scaled))):
            cause = (
                f"the cost {self.tokens.get_text(block + inexact[0])[:40]} is read as written, but "
                f"toulbar2 truncates costs to the {digits} decimal digits of mustbe"
            )
            warn_at_caller(str(self.tokens.make_error(cause, block + inexact[0])))


def write_graph(path: StrPath, graph: FactorGraph) -> None:
    """Write strict JSON whose objective is the score, or the cost of a file that minimises."""
    state_counts, tables, nogoods, top, digits, cutoff = encode_network(path, graph, _DIGIT_RANGE)
    sign = 1 if has_cost_objective(graph) else -1

    def format_cost(cost: int) -> str:
        whole, fraction = divmod(abs(cost), 10**digits)
        return "-" * (sign * cost < 0) + (f"{whole}.{fraction:0{digits}}" if digits else str(whole))

    # A forbidden cell has a finite cost beyond the bound: toulbar2 maximises inf wrongly. Readers
    # convert the bound through floating point, so it has a margin on both sides.
    forbidden_cost, offset = top, sum(table.offset for table in tables)
    bound_cost = offset + min(3 * top // 4, cutoff)
    # toulbar2 drops the sign of a bound above -1, so one that excludes nothing is moved.
    if cutoff == top and -(10**digits) < sign * bound_cost < 0:
        forbidden_cost, bound_cost = top + 2 * 10**digits, bound_cost + 2 * 10**digits
    bound = ("<" if sign > 0 else ">") + format_cost(bound_cost)
    functions = []
    for scope, costs, offset in tables:
        cells = (np.where(costs == top, forbidden_cost, costs) + offset).ravel().tolist()
        functions.append((scope, "", ", ".join(map(format_cost, cells))))
    for nogood in nogoods:
        entry = ", ".join([*map(str, nogood.values()), format_cost(forbidden_cost)])
        functions.append((tuple(nogood), '"defaultcost": 0, ', entry))
    lines = [
        f'\n  "f{i}": {{"scope": {list(scope)}, {default}"costs": [{costs}]}}'
        for i, (scope, default, costs) in enumerate(functions)
    ]
    variables = json.dumps(_describe_variables(graph, state_counts), ensure_ascii=False)
    with write_text(path) as file:
        file.write(f'{{\n"problem": {{"name": "structpred", "mustbe": "{bound}"}},\n')
        file.write(f'"variables": {variables},\n"functions": {{{",".join(lines)}\n}}\n}}\n')


def _describe_variables(graph: FactorGraph, state_counts: list[int]) -> dict[str, Any]:
    """Return each variable's name and domain. A file's names are kept if the format allows them."""
    names = get_file_variable_names(graph)
    names = names + [f"x{v}" for v in range(len(names), len(state_counts))]
    if len(set(names)) != len(state_counts) or not all(map(_VALID_NAME.fullmatch, names)):
        names = [f"x{v}" for v in range(len(state_counts))]
    domains: list[Any] = list(state_counts)
    for v, state_names in (graph.state_names if isinstance(graph, FileGraph) else {}).items():
        if all(map(_VALID_NAME.fullmatch, state_names)):
            domains[v] = state_names
    return dict(zip(names, domains, strict=True))
