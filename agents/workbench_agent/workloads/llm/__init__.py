"""Training and generation with models of Llama's architecture."""
