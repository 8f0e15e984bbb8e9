site_name: structpred
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site opens from disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
theme:
  name: readthedocs
  highlightjs: false  # it would load from a third party's server
validation:
  anchors: warn
  unrecognized_links: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            filters:
              - "!^_[^_]"
              - "!^(extract_result|replace_bound|merge_examples|factor_keys)$"  # for the solvers
            docstring_options:
              warnings: false  # mypy checks the types, and tests/test_docstrings.py the parameters
