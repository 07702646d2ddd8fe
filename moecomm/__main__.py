import sys

from moecomm._cli.main import main

sys.exit(main())
