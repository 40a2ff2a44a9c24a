"""What Prometheus, Alertmanager and slurmdbd need from us. The daemons are the distribution's."""

# Not their usual ports, on which a user may run exporters of their own.
PROMETHEUS_PORT, ALERTMANAGER_PORT, EXPORTER_PORT, AGENT_PORT = 9790, 9793, 9791, 9792
SCRAPE_SECONDS = 30
