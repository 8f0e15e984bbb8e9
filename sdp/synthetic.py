"""A synthetic corpus in three formalisms, for the demo and the tests.

A small grammar makes the sentences, so scores on them say nothing about real text.
`semantic` runs from predicates to arguments and modifiers to what they modify, as DM does;
`syntactic` is a tree; `roles` has only the arguments of verbs.
"""

import random
from dataclasses import dataclass, field

from sdp.graphs import Arc, Graph, Sentence

TASKS = ("semantic", "syntactic", "roles")

_PEOPLE = ["baker", "child", "doctor", "farmer", "pilot", "poet", "sailor", "student", "tailor"]
_THINGS = ["basket", "book", "boat", "kite", "ladder", "letter", "map", "melon", "wagon"]
_PLACES = ["garden", "harbour", "kitchen", "library", "market", "station"]
_FEATURES = ["handle", "label", "ribbon", "stain"]
_ADJECTIVES = ["big", "careful", "green", "heavy", "old", "quiet", "small", "strange"]
_TRANSITIVE = ["carry", "drop", "find", "hide", "lift", "mend", "paint", "sell"]
_INTRANSITIVE = ["laugh", "sing", "sleep", "wait"]
_CONTROL = ["hope", "plan", "refuse", "want"]


def generate_corpus(size: int, seed: int = 0) -> dict[str, list[Graph]]:
    """Return the graphs of `size` random sentences, for each of `TASKS`."""
    rng = random.Random(seed)
    generators = [_SentenceGenerator(rng) for _ in range(size)]
    rows = [generator.generate_sentence(f"{seed}-{n}") for n, generator in enumerate(generators, 1)]
    return {task: [row[index] for row in rows] for index, task in enumerate(TASKS)}


@dataclass
class _SentenceGenerator:
    rng: random.Random
    forms: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    semantic: list[Arc] = field(default_factory=list)
    syntactic: list[Arc] = field(default_factory=list)
    roles: list[Arc] = field(default_factory=list)

    def generate_sentence(self, identifier: str) -> list[Graph]:
        subject = self.add_noun_phrase(_PEOPLE)
        modal = self.add_word(["will", "may"], "MD")
        verb = self.add_verb_phrase(subject)
        period = self.add_word(["."], ".")
        for dependent, label in ((subject, "subj"), (modal, "aux"), (period, "punct")):
            self.syntactic.append(Arc(verb, dependent, label))
        sentence = Sentence(self.forms, self.tags, self.forms, identifier)
        return [
            Graph(sentence, arcs, [verb]) for arcs in (self.semantic, self.syntactic, self.roles)
        ]

    def add_word(self, choices: list[str], tag: str) -> int:
        self.forms.append(self.rng.choice(choices))
        self.tags.append(tag)
        return len(self.forms)

    def add_noun_phrase(self, nouns: list[str]) -> int:
        determiner = self.add_word(["the", "this", "every"], "DT")
        adjectives = [
            self.add_word(_ADJECTIVES, "JJ") for _ in range(self.rng.choice([0, 0, 1, 2]))
        ]
        noun = self.add_word(nouns, "NN")
        self.semantic += [Arc(determiner, noun, "BV"), *(Arc(a, noun, "ARG1") for a in adjectives)]
        self.syntactic += [Arc(noun, determiner, "det"), *(Arc(noun, a, "mod") for a in adjectives)]
        if nouns is _THINGS and self.rng.random() < 0.3:
            self.add_modifier(noun, ["with"], _FEATURES)
        return noun

    def add_modifier(self, head: int, prepositions: list[str], nouns: list[str]) -> int:
        preposition = self.add_word(prepositions, "IN")
        noun = self.add_noun_phrase(nouns)
        self.semantic += [Arc(preposition, head, "ARG1"), Arc(preposition, noun, "ARG2")]
        self.syntactic += [Arc(head, noun, "mod"), Arc(noun, preposition, "case")]
        return noun

    def add_verb_phrase(self, subject: int) -> int:
        verbs = self.rng.choices([_TRANSITIVE, _INTRANSITIVE, _CONTROL], [3, 1, 1])[0]
        verb = self.add_word(verbs, "VB")
        self.add_argument(verb, subject, 1)
        if verbs is _CONTROL:
            marker = self.add_word(["to"], "TO")
            complement = self.add_verb_phrase(subject)
            self.add_argument(verb, complement, 2)
            self.syntactic += [Arc(verb, complement, "comp"), Arc(complement, marker, "mark")]
            return verb
        if verbs is _TRANSITIVE:
            theme = self.add_noun_phrase(_THINGS)
            self.add_argument(verb, theme, 2)
            self.syntactic.append(Arc(verb, theme, "obj"))
        if self.rng.random() < 0.4:
            self.roles.append(Arc(verb, self.add_modifier(verb, ["in", "near"], _PLACES), "place"))
        return verb

    def add_argument(self, verb: int, argument: int, number: int) -> None:
        self.semantic.append(Arc(verb, argument, f"ARG{number}"))
        self.roles.append(Arc(verb, argument, "agent" if number == 1 else "theme"))
