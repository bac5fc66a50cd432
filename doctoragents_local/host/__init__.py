"""Looking after the host: the air-gap bundle, the LLM server, cluster nodes and the doctor."""
