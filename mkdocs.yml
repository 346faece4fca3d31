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
  - docs/presets.md
  - docs/layouts.md
  - docs/proving.md
  - docs/check.md
  - docs/eval.md
  - docs/running.md
  - docs/video.md
  - docs/gateway.md
  - docs/client.md
  - docs/pictures.md
  - docs/deployment.md
  - docs/updating.md
  - docs/limits.md
  - docs/models.md
  - docs/own-network.md
  - docs/tasks.md
  - docs/preprocessing.md
  - docs/pipelines.md
  - docs/parameters.md
  - docs/testing.md
  - docs/adding-a-family.md
  - docs/adding-a-task.md
  - docs/reference.md
  - docs/migrating.md
  - CHANGELOG.md
  - docs/performance.md
  - docs/architecture.md
  - example_models/README.md
