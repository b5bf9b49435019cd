domains:
  shop:
    ttl: 7d
    auto-create: false
    domain-quota-bytes: 10GiB
    groups:
      billing: &careful
        max-attempts: 10
        on-limit: dead
    topics:
      orders:
        partitions: 4
        ttl: none
        groups:
          shipping:
            <<: *careful
            filter: metadata.country == "España"
      audit:
        retention: 90d
    tiers:
      dev:
        ttl: 1h
        auto-create: true

topics:
  scans:
    transient: true

routes:
  tap:
    from: lane://shop/orders
    to: lane://shop/audit
    key-pattern: "seller-*"
