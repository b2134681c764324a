"""Workflow files, and the launcher that runs them.

Reading: `document` (YAML with line numbers), `params`, `copies`, `schema`, `structure` and
`checks`, joined by `loader`.
Deciding: `order`, `allocation` and `placement` (which hosts), `plan` (the jobs, and what the
servers are told) and `supervisor` (what starts and stops).
Doing: `programs`, `starters`, `link`, `switchboard`, `orders`, `processes`, `manual`, `staging` or
`attachment`, `server_calls`, `folder`, `progress` and `summary`, set up by `runner` and driven by
`conductor`.
"""
