version: "2"

run:
  build-tags: [realorders, faults, mutants]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - sqlclosecheck
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign

  exclusions:
    presets: [std-error-handling]
    rules:
      # A deferred rollback is a no-op after a commit.
      - linters: [errcheck]
        source: 'defer .*\.Rollback\('
      # Test helpers keep parameters that make their callers readable.
      - linters: [unparam]
        path: _test\.go
      - linters: [depguard]
        path: _test\.go

  settings:
    misspell:
      ignore-rules: [mosquitto]

    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unexported-return
        - name: unreachable-code
        - name: var-declaration

    # An import points only down this list:
    #
    #   cmd, examples, integration, bench
    #   adapters
    #   broker, then its internal rpc, cluster, primary, partition, journal, store, catalog and auth
    #   txn, outbox, dedup
    #   the root package
    #   ordering
    #   internal
    #
    # In lax mode, whatever no deny entry matches is allowed, and so is a
    # longer match in allow. A trailing $ matches that package alone.
    depguard:
      rules:
        adapters:
          list-mode: lax
          files: ["${base-path}/adapters/**"]
          deny:
            - {pkg: github.com/lanemq/lanemq/cmd, desc: imports point down}
            - {pkg: github.com/lanemq/lanemq/examples, desc: imports point down}
            - {pkg: github.com/lanemq/lanemq/integration, desc: imports point down}
            - {pkg: github.com/lanemq/lanemq/internal/wire, desc: adapters use the public API}
        broker:
          list-mode: lax
          files: ["${base-path}/broker/**"]
          deny:
            - {pkg: github.com/lanemq/lanemq/cmd, desc: imports point down}
            - {pkg: github.com/lanemq/lanemq/examples, desc: imports point down}
            - {pkg: github.com/lanemq/lanemq/integration, desc: imports point down}
            - {pkg: github.com/lanemq/lanemq/adapters, desc: the broker imports no adapter}
        cluster:
          list-mode: lax
          files: ["${base-path}/broker/internal/cluster/**"]
          deny:
            - &rpc {pkg: github.com/lanemq/lanemq/broker/internal/rpc, desc: imports point down}
        primary:
          list-mode: lax
          files: ["${base-path}/broker/internal/primary/**"]
          deny:
            - *rpc
            - &cluster {pkg: github.com/lanemq/lanemq/broker/internal/cluster, desc: imports point down}
        partition:
          list-mode: lax
          files: ["${base-path}/broker/internal/partition/**"]
          deny:
            - *rpc
            - *cluster
            - &primary {pkg: github.com/lanemq/lanemq/broker/internal/primary, desc: imports point down}
        journal:
          list-mode: lax
          files: ["${base-path}/broker/internal/journal/**"]
          deny:
            - *rpc
            - *cluster
            - *primary
            - &partition {pkg: github.com/lanemq/lanemq/broker/internal/partition, desc: imports point down}
        store:
          list-mode: lax
          files: ["${base-path}/broker/internal/store/**"]
          deny:
            - *rpc
            - *cluster
            - *primary
            - *partition
            - &journal {pkg: github.com/lanemq/lanemq/broker/internal/journal, desc: imports point down}
        catalog-and-auth:
          list-mode: lax
          files: ["${base-path}/broker/internal/catalog/**", "${base-path}/broker/internal/auth/**"]
          deny:
            - *rpc
            - *cluster
            - *primary
            - *partition
            - *journal
            - {pkg: github.com/lanemq/lanemq/broker/internal/store, desc: imports point down}
        transactions:
          list-mode: lax
          files: ["${base-path}/txn/**", "${base-path}/outbox/**", "${base-path}/dedup/**"]
          allow:
            - github.com/lanemq/lanemq/txn
            - github.com/lanemq/lanemq/outbox
            - github.com/lanemq/lanemq/dedup
            - github.com/lanemq/lanemq/ordering
            - github.com/lanemq/lanemq/internal
          deny:
            - {pkg: github.com/lanemq/lanemq/, desc: imports point down}
        root:
          list-mode: lax
          files: ["${base-path}/*.go"]
          allow:
            - github.com/lanemq/lanemq/ordering
            - github.com/lanemq/lanemq/internal
          deny:
            - {pkg: github.com/lanemq/lanemq/, desc: imports point down}
        bottom:
          list-mode: lax
          files: ["${base-path}/ordering/**", "${base-path}/internal/**", "!${base-path}/internal/brokertest/**"]
          allow:
            - github.com/lanemq/lanemq/internal
          deny:
            - {pkg: github.com/lanemq/lanemq, desc: imports point down}
        no-io:
          list-mode: lax
          files:
            - "${base-path}/ordering/**"
            - "${base-path}/broker/internal/partition/**"
            - "${base-path}/broker/internal/journal/**"
          deny:
            - {pkg: os, desc: this package does no I/O}
            - {pkg: net, desc: this package does no I/O}
            - {pkg: database/sql, desc: this package does no I/O}
        service:
          list-mode: lax
          files:
            - "${base-path}/*.go"
            - "${base-path}/txn/**"
            - "${base-path}/outbox/**"
            - "${base-path}/dedup/*.go"
            - "${base-path}/adapters/lanemill/**"
          deny:
            - {pkg: github.com/lanemq/lanemq/broker, desc: a service links no broker}
            - {pkg: github.com/lanemq/lanemq/internal/testenv, desc: a service links no Docker code}
            - {pkg: github.com/cockroachdb/pebble, desc: a service links no Pebble code}
            - {pkg: modernc.org/sqlite, desc: a service links no SQLite code}
            - {pkg: github.com/testcontainers, desc: a service links no Docker code}
            - {pkg: github.com/redis, desc: a service links no Redis code}
