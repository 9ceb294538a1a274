import sys

from workbench_agent.main import main

sys.exit(main())
