"""The forward door: the proxy that HTTPS_PROXY names. Every connection through it is judged and recorded."""
