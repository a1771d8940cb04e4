site_name: jaxsel
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            extensions: [.ci/fence_examples.py]
            filters: public
            inherited_members: [check, status]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Jobs:
      - label.md
      - label_more.md
      - regression.md
      - measure.md
      - prune.md
      - deduplicate.md
      - rerank.md
      - training.md
      - experiments.md
      - gradients.md
      - extending.md
  - Methods:
      - choosing.md
      - selectors.md
      - large_pools.md
      - cluster.md
      - coverage.md
      - dpp.md
      - design.md
      - matching.md
      - model_based.md
      - integrations.md
      - papers.md
  - Figures:
      - benchmarks.md
      - reproduction.md
  - api.md
  - architecture.md
  - development.md
