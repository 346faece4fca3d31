from triton_python_model.cli import main

raise SystemExit(main())
