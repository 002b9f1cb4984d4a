# Every key is optional; docs/config.md lists them all.
listen: {host: 127.0.0.1, port: 8400}
database: tallygate.db

upstreams:
  main:
    base_url: https://api.openai.com/v1
    # Your app's own key is passed on. To let the proxy hold the key instead:
    # api_key_env: OPENAI_API_KEY

# Known providers are priced from a bundled table. Add your own prices and windows like this:
# models:
#   my-model:
#     context_window: 8000
#     price: {currency: USD, input: 0.15, output: 0.6}   # per million tokens

# To judge one answer in twenty (the judge's calls cost money, and use OPENAI_API_KEY):
# evaluation:
#   sample_rate: 0.05
#   judge: {upstream: main, model: gpt-4o-mini}
