"""DoctorAgents: one module for each role, and the loop. The LLM proposes; `evaluation` decides."""
