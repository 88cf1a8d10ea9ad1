version: "2"
run:
  build-tags: [soak]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, forbidigo, gocritic, intrange, misspell, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^health\.Registry\.mu$
          msg: use Registry.locked, which also publishes what has changed
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
    staticcheck:
      checks: [all, -ST1005] # errors may begin with the name of a field
  exclusions:
    rules:
      - linters: [errcheck]
        source: 'defer .*\.(Close|RemoveAll)\('
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/health/health]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
