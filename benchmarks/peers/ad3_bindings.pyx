
# `install_peers.py` appends this to the peer's `extensions.pyx`. The public instances use these two
# factors, which its release has in C++ but does not offer to Python.

cdef extern from "../examples/cpp/parsing/FactorGrandparentHeadAutomaton.h" namespace "AD3":
    cdef cppclass Grandparent:
        Grandparent(int, int, int)

    cdef cppclass FactorGrandparentHeadAutomaton(Factor):
        FactorGrandparentHeadAutomaton()
        void Initialize(int, int, vector[Sibling *], vector[Grandparent *])


cdef extern from "../examples/cpp/summarization/FactorSequenceBudget.h" namespace "AD3":
    cdef cppclass FactorSequenceBudget(Factor):
        FactorSequenceBudget()
        void Initialize(vector[int], int)


cdef class PFactorGrandparentHeadAutomaton(PGenericFactor):
    def __cinit__(self, allocate=True):
        self.allocate = allocate
        self.thisptr = new FactorGrandparentHeadAutomaton()

    def initialize(self, int length, int incoming, list siblings):
        cdef vector[Sibling *] steps
        cdef vector[Grandparent *] parts
        for head, earlier, later in siblings:
            steps.push_back(new Sibling(head, earlier, later))
        for above in range(incoming):
            for modifier in range(1, length):
                parts.push_back(new Grandparent(above, 0, modifier))
        (<FactorGrandparentHeadAutomaton*>self.thisptr).Initialize(length, incoming, steps, parts)


cdef class PFactorSequenceBudget(PGenericFactor):
    def __cinit__(self, allocate=True):
        self.allocate = allocate
        self.thisptr = new FactorSequenceBudget()

    def initialize(self, vector[int] counts, int budget):
        (<FactorSequenceBudget*>self.thisptr).Initialize(counts, budget)
