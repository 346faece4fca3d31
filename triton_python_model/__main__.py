from triton_python_model._tools.cli import main

raise SystemExit(main())
