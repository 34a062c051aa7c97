from nom.cli import main

main()
