variable "name" {}
variable "target" {}

resource "kubernetes_service_v1" "this" {
  metadata { name = "${var.name}-service" }
  spec {
    selector = { "stackwire/workload" = var.target }
    port {
      name        = "http"
      port        = 8080
      target_port = "http"
    }
  }
}

output "result" { value = kubernetes_service_v1.this.metadata[0].name }
