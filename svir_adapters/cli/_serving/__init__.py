"""What `svir serve` is made of.

`config` reads the config file, with the help of `tables`, which checks TOML values and collects
what is wrong with them. `assembly` builds the clients and the `Gateway` from the result. `server`
runs that on uvicorn in one process. `workers` keeps several such processes going, and limits the
size of their file of stored responses with `shared_store`. `log` writes the lines of the log, and
`recording` the files of `--record`.
"""
