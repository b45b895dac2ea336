format: 1
name: local-unit
modules: [logins.py]
instances:
  admin: {unit: local.login, args: {user: root}}
