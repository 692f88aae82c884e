"""The ZeroMQ link between actors and a learner."""
