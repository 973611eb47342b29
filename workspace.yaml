load_from:
  - python_module:
      module_name: personascope.definitions
      attribute: defs
