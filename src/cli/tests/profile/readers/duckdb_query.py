"""usage: FOLDER TABLE QUERY...  Runs each query in FOLDER, with `t` for TABLE."""

import json
import os
import sys

import duckdb

folder, table, *queries = sys.argv[1:]
os.chdir(folder)
database = duckdb.connect(config={"autoinstall_known_extensions": False})
database.execute(f"create view t as select * from {table}")
print(json.dumps([database.execute(query).fetchall() for query in queries]))
