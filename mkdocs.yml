# `make docs` fills docs_dir, and then builds the site.
site_name: triton_python_model
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions: [pymdownx.highlight: {noclasses: true}, pymdownx.superfences, toc: {toc_depth: 3}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            filters: public
nav:
  - README.md
  - docs/start.md
  - docs/repository.md
  - docs/supported.md
  - docs/hooks.md
  - docs/preprocessing.md
  - docs/tasks.md
  - docs/pipelines.md
  - docs/proving.md
  - docs/running.md
  - docs/calling.md
  - docs/deployment.md
  - docs/limits.md
  - docs/extending.md
  - docs/performance.md
  - docs/migrating.md
  - docs/reference.md
  - CHANGELOG.md
  - example_models/README.md
  - zoo/README.md
  - benchmarks/README.md
  - CONTRIBUTING.md
