site_name: jaxfda
theme:
  name: material
  font: false
nav:
  - index.md
  - Tutorials:
      - tecator.md
      - pulpfiber.md
      - derivation.md
      - studies.md
  - Methods:
      - regression.md
      - canonical.md
      - contract.md
      - errata.md
  - Measurements:
      - levels.md
      - speed.md
  - migrating.md
  - reference.md
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            members_order: __all__
            docstring_options:
              warn_missing_types: false
