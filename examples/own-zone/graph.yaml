format: 2
name: own-zone
modules: [powerdns.py]
instances:
  zone:
    unit: powerdns.zone
    args: {name: example.com, api: "http://127.0.0.1:8081", key: {env: POWERDNS_KEY}}
  www:
    unit: dns.record
    inputs: {zone: zone}
    args: {type: A, values: [192.0.2.1]}
