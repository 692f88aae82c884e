# Behaviour cloning on demonstrations and interventions.
name: bc
