site_name: snn-tb
site_description: The Tensor Brain and multiplicative contexts as spiking networks in Brian2

# The site opens from the disk, and loads nothing from another host.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, toc.follow]
extra:
  generator: false
extra_css: [tooling/manual.css]

hooks: [docs/tooling/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search

nav:
  - Overview: index.md
  - tutorial.md
  - glossary.md
  - Protocols:
      - Overview: protocols.md
      - Sampling and perception:
          - protocols/sampling.md
          - protocols/perturbation.md
          - protocols/perception.md
          - protocols/attention.md
          - protocols/scene.md
          - protocols/imagery.md
          - protocols/self-supervised.md
          - protocols/online-learning.md
          - protocols/sleep.md
      - Memory and reasoning:
          - protocols/episodic-recall.md
          - protocols/semantic-recall.md
          - protocols/reasoning.md
          - protocols/imagination.md
          - protocols/false-memory.md
          - protocols/multiplexing.md
          - protocols/working-memory.md
          - protocols/mind-wandering.md
      - Multiplicative contexts:
          - protocols/contexts.md
          - protocols/logic.md
          - protocols/order.md
          - protocols/sequences.md
          - protocols/task-context.md
      - Comparisons with behaviour:
          - protocols/decision.md
          - protocols/dual-task.md
          - protocols/task-switching.md
          - protocols/free-recall.md
          - protocols/transitive-inference.md
      - Comparisons with single neurons:
          - protocols/concept-cells.md
          - protocols/two-stimuli.md
          - protocols/reactivation.md
  - Your own data:
      - Inputs and formats: data.md
      - learning.md
      - experiments.md
      - response-times.md
      - fitting.md
      - recordings.md
      - measures.md
      - The viewer: viewer.md
  - Your own models:
      - python.md
      - interventions.md
      - priming.md
      - memory.md
      - plasticity.md
      - contexts.md
      - extending.md
      - Plain Brian2: brian2.md
  - Running:
      - backends.md
      - timings.md
      - gpu.md
      - sweep.md
  - The model:
      - network.md
      - cortical.md
      - model-tables.md
      - Sources: sources.md
      - related-work.md
      - fidelity.md
      - scorecard.md
  - Reference:
      - commands.md
      - settings.md
      - Python: api.md
      - files.md
      - architecture.md
