# MR.Q: TD3 on features that a one-step model shapes. It never plans.
name: mrq
