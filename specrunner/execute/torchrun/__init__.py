"""Running rank groups on the processes that torchrun has started, across hosts.

Each of those processes only forks a fresh rank for each job, so a rank that crashes does not make the agent
end the run. Rank 0 plans, supervises and reports. The others follow it, through queues in torchrun's store.
"""
