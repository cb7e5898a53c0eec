version: latest
database: ""
