site_name: ReCNTK
site_description: Runs CNTK scripts and models on today's Python, and takes them on to PyTorch, ONNX and C.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/generate.py]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}

nav:
  - index.md
  - From CNTK: [migrating.md, brainscript.md, models.md, images.md, evaluate.md, compatibility.md, platforms.md]
  - Training: [training.md, data.md, gpu.md, distributed.md, debugging.md, performance.md]
  - Onward: [pytorch.md, onnx.md, onnx-import.md, paddle.md, retarget.md, compile.md, int8.md, streaming.md, sound.md, ell.md]
  - Reference:
      - reference/commands.md
      - reference/differences.md
      - reference/files.md
      - reference/data.md
      - reference/brainscript.md
      - reference/workers.md
      - reference/ops.md
      - reference/onnx.md
      - reference/boards.md
      - reference/measurements.md
  - The project: [architecture.md, CONTRIBUTING.md, CHANGELOG.md]
