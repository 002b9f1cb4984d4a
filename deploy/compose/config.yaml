# The config of compose.yaml. Its folder is mounted read-only, so all that Tallygate writes goes to /data.
database: postgresql://tallygate@postgres/tallygate
journal_dir: /data/journal
price_table: /data/tallygate.prices.json

upstreams:
  main:
    base_url: https://api.openai.com/v1
    # Your app's own key is passed on. To let the proxy hold the key, create one of its own keys first, and then:
    # api_key_env: OPENAI_API_KEY
