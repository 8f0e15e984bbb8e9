# The public names. `__init__.py` reads this list, and loads each name on first use.

from .checking import check as check
from .conversion.bilexical import to_dag as to_dag
from .conversion.bilexical import to_graph as to_graph
from .file_conversion import convert as convert
from .formats import InputError as InputError
from .formats import read as read
from .formats import stream as stream
from .formats import write as write
from .graphs import Arc as Arc
from .graphs import Dag as Dag
from .graphs import Edge as Edge
from .graphs import Graph as Graph
from .graphs import Sentence as Sentence
from .graphs.triples import Triple as Triple
from .metrics.schemes import breakdown as breakdown
from .metrics.schemes import evaluate as evaluate
from .metrics.schemes import statistics as statistics
from .metrics.significance import significance as significance
from .metrics.statistics import overlap as overlap
from .models.storage import load as load
from .parser.base import Parser as Parser
from .pictures import draw as draw
from .runtime.distributed import together as together
from .training.run import train as train
from .visualization import show as show
