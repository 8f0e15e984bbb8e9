"""The entry point in the peers' environment.

python -m benchmarks.peers.worker MODULE.FUNCTION ARGUMENTS.json RESULT.json
"""

import json
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    job, arguments_path, result_path = sys.argv[1:]
    module_name, function_name = job.split(".")
    function = getattr(import_module(f"benchmarks.peers.{module_name}"), function_name)
    result = function(*json.loads(Path(arguments_path).read_text()))
    Path(result_path).write_text(json.dumps(result))
