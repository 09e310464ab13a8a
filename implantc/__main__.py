from implantc.cli import main

main()
