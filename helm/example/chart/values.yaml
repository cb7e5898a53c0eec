database:
  secret: "" # its key uri leads to the database
  checksum: ""
replicas: 1
settings: {}
extraObjects: []
