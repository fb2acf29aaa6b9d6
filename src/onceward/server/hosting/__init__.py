"""What a proxy that many callers share needs: credentials, fair shares, probes and reloading."""
