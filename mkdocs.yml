site_name: enkal
site_dir: build/site
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            show_root_toc_entry: false
            show_source: false
            docstring_options: {warnings: false}
validation:
  anchors: warn
nav:
  - index.md
  - Guide:
      - guide/first-calibration.md
      - guide/program.md
      - guide/counts-and-outliers.md
      - guide/field.md
      - guide/pest.md
      - guide/bad-fit.md
      - guide/changing-a-study.md
      - guide/cluster.md
      - guide/tracking.md
      - examples.md
  - Reference:
      - Problems: [problems.md, priors.md, noise.md, fields.md, models.md, eit.md]
      - Results: [verdicts.md, plots.md, explain.md, predictions.md, terms.md]
      - The command line: [command-line.md, study-file.md, tables.md, pest.md]
      - Running models: [programs.md, templates.md, workers.md, clusters.md, store.md, reuse.md]
      - Sampling: [sampling.md, exact-samplers.md, particle-samplers.md]
      - Best fits: [optimizing.md, eki.md]
      - Learning: [learning.md, one-shot.md]
      - Large problems: [large-problems.md, localization.md, large-ensembles.md]
      - Filters: [filtering.md, filter-methods.md]
      - Formulas and code: [methods.md, api.md, architecture.md]
  - Measurements: [benchmarks.md, claims.md]
